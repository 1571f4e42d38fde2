"""Printing text, tables and JSON, and asking for confirmation."""

import re
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from clew.errors import ClewError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress
    from rich.table import Table


_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console() -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 110)


def progress_bars() -> "Progress":
    """On standard error, if that is a terminal. They leave nothing behind."""
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r\n", "\n"))


def spelt_out(line: str, but: str = "") -> str:
    """For what a person is asked to approve: whatever could hide or reorder text is shown as an escape."""
    return "".join(c if c.isprintable() or c in but else ascii(c)[1:-1] for c in line)


def to_the_minute(time: str) -> str:
    return time[:16].replace("T", " ")


def print_json(value: Any) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def table(rows: list[list[str]], *headers: str, right: tuple[str, ...] = (), wide: tuple[str, ...] = ()) -> "Table":
    """Columns in `wide` share the width that the others leave, a line to a row."""
    from rich import box
    from rich.table import Column, Table

    columns = [
        Column(header, justify="right" if header in right else "left", no_wrap=True, ratio=int(header in wide) or None)
        for header in headers
    ]
    made = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, expand=bool(wide))
    for row in rows:
        made.add_row(*map(printable, row))
    return made


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def agrees(question: str) -> bool:
    """With no terminal there is nobody to ask, and the answer is no."""
    if has_terminal():
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        with suppress(EOFError):
            return input("").strip().lower() in ("y", "yes")
    return False


def declined(outcome: str) -> ClewError:
    return ClewError(outcome + ("" if has_terminal() else "; with no terminal, add --yes"))
