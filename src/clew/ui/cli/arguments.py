"""Parsing the command line: the options that commands share, and running the command that is named."""

import io
import keyword
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter, validators

from clew.errors import ClewError
from clew.ui.cli import ABOUT, COMMANDS
from clew.ui.cli.output import warn
from clew.window.policy import Policy, load_policy

QUIET_SECONDS = 600  # before a warning is repeated: a proxy meets the same problem at every request


def _check_writable(_: object, path: Path | None) -> None:
    """Refuse an output file now, and not after hours of trials."""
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


Switch = Annotated[bool, Parameter(negative="")]
Positive = Parameter(validator=validators.Number(gt=0))
Json = Annotated[Switch, Parameter(help="Print JSON.")]
Yes = Annotated[Switch, Parameter(name=["--yes", "-y"], help="Do not ask for confirmation.")]
DryRun = Annotated[Switch, Parameter(help="Show what would change, and change nothing.")]
Html = Annotated[Path | None, Parameter(validator=_check_writable, help="Also write the report as one HTML file.")]
UserId = Annotated[str | None, Parameter(help="The user to act for, in a store that serves several.")]
PolicyName = Annotated[
    str, Parameter(help="`ranked`, `gated`, `ledger`, `rag`, `none`, a promoted harness, or your own by dotted path.")
]
SpecName = Annotated[str, Parameter(help="A spec's file, or the name of a built-in one: `replay`, `long-horizon`.")]


def policy_named(name: str) -> Policy:
    sys.path.append(str(Path.cwd()))  # a user's own policy is usually a file in the current folder
    return load_policy(name)


def parser() -> App:
    app = App(name="clew", help=ABOUT, result_action="return_value", version=_version)
    for order, (name, (module, summary)) in enumerate(COMMANDS.items()):
        function = f"{name}_" if keyword.iskeyword(name) else name
        app.command(f"clew.ui.cli.{module}:{function}", name=name, help=summary, sort_key=order)
    return app


def run_command(arguments: list[str]) -> int:
    """Run the command that the arguments name, and return its exit status. A failure is printed as one line."""
    for stream in (sys.stdout, sys.stderr):  # on Windows a pipe gets a legacy code page, which cannot hold most text
        if isinstance(stream, io.TextIOWrapper) and stream.encoding.lower() != "utf-8":
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")
    logging.getLogger("clew").handlers = [_Warnings()]
    try:
        return parser()(arguments, exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        warn(f"{' '.join(str(error).split())} See --help.")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 0
    except ClewError as error:
        warn(str(error))
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    return 1


def _version() -> str:
    from importlib.metadata import version

    return version("clew-memory")


class _Warnings(logging.Handler):
    """Prints log records on standard error, except those that it printed a short while ago."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self._printed = {text: at for text, at in self._printed.items() if record.created - at < QUIET_SECONDS}
        if record.getMessage() not in self._printed:
            self._printed[record.getMessage()] = record.created
            with suppress(OSError):  # a closed standard error must not fail a request
                warn(self.format(record))
