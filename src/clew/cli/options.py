"""Options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from clew.window.policy import Policy, load_policy

Json = Annotated[bool, Parameter(negative="", help="Print JSON.")]
Html = Annotated[Path | None, Parameter(help="Also write the report as one web page, to share.")]
Flag = Annotated[bool, Parameter(negative="")]
Tokens = Parameter(validator=validators.Number(gt=0))
PolicyName = Annotated[
    str, Parameter(help="`ranked`, `gated`, `ledger`, `rag`, `none`, a promoted harness, or your own by dotted path.")
]


def policy_named(name: str) -> Policy:
    sys.path.append(str(Path.cwd()))  # a user's policy is usually a file beside them
    return load_policy(name)
