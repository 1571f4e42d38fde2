"""Parsing the command line: the options that commands share, and running the command that is named."""

import io
import keyword
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import App, CycloptsError, Parameter, validators

from clew.errors import ClewError
from clew.window.policy import Policy, load_policy


def parser(commands: Mapping[str, tuple[str, str]]) -> App:
    app = App(name="clew", help="A memory for long-running LLM agents.", result_action="return_value", version=_version)
    for order, (name, (module, summary)) in enumerate(commands.items()):
        function = f"{name}_" if keyword.iskeyword(name) else name
        app.command(f"clew.ui.cli.{module}:{function}", name=name, help=summary, sort_key=order)
    return app


def run(commands: Mapping[str, tuple[str, str]], arguments: list[str]) -> NoReturn:
    _print_any_text()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("clew: %(message)s"))
    handler.addFilter(_NotAgain())
    logging.getLogger("clew").handlers = [handler]
    try:
        status = parser(commands)(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        status = _fail(f"{' '.join(str(error).split())} See --help.", 2)
    except ClewError as error:
        status = _fail(str(error), 1)
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        status = 0
    except OSError as error:
        status = _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    sys.exit(status or 0)


def _print_any_text() -> None:
    """On Windows a pipe gets a legacy code page, in which most text, and so most JSON, cannot be written."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding.lower() != "utf-8":
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def _version() -> str:
    from importlib.metadata import version

    return version("clew-memory")


def _fail(message: str, status: int) -> int:
    print(f"clew: {message}", file=sys.stderr)
    return status


class _NotAgain(logging.Filter):
    """A proxy meets the same trouble at every request; a person needs to hear of it only now and then."""

    QUIET_SECONDS = 600

    def __init__(self) -> None:
        super().__init__()
        self._said: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        self._said = {text: at for text, at in self._said.items() if record.created - at < self.QUIET_SECONDS}
        return self._said.setdefault(record.getMessage(), record.created) is record.created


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
