"""Options that several commands share."""

import os
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from clew.window.policy import Policy, load_policy


def _writable(_: object, path: Path | None) -> None:
    """Found out now, and not after hours of trials."""
    if path is None:
        return
    if os.path.isdir(path):  # noqa: PTH112 - unlike Path's, it never raises
        raise ValueError(f"{path} is a folder; name a file, such as report.html")
    try:
        is_new = not os.path.lexists(path)
        path.open("ab").close()
        if is_new:
            path.unlink()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from error


Json = Annotated[bool, Parameter(negative="", help="Print JSON.")]
Html = Annotated[Path | None, Parameter(validator=_writable, help="Also write the report as one web page, to share.")]
UserId = Annotated[str | None, Parameter(help="One user of a store that serves several.")]
Flag = Annotated[bool, Parameter(negative="")]
Positive = Parameter(validator=validators.Number(gt=0))
PolicyName = Annotated[
    str, Parameter(help="`ranked`, `gated`, `ledger`, `rag`, `none`, a promoted harness, or your own by dotted path.")
]


def policy_named(name: str) -> Policy:
    sys.path.append(str(Path.cwd()))  # a user's policy is usually a file beside them
    return load_policy(name)
