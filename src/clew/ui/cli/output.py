"""Printing text, tables and JSON, and asking for confirmation.

A report is a generator of lines and `Table`s. Traces hold anyone's text, so `echo` never lets it act as markup or as
terminal codes.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import msgspec

from clew.errors import ClewError

if TYPE_CHECKING:  # many commands print no table, and need not wait for rich to load
    from rich.console import Console
    from rich.progress import Progress
    from rich.table import Table as RichTable
    from rich.text import Text

    from clew.library.operations import Batch

PROGRESS_LINES = 20  # that stand in for a bar where there is no terminal
LISTED = 10  # items of a long list; --json has them all
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FIGURE = re.compile(r"[-+~$]*\d[\d,.%/]*(?:$| to | \()|-?$|none$|unknown$")


class Table(NamedTuple):
    """Whole numbers get commas, and a column of figures is aligned to the right. With no rows, nothing is printed."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    wide: tuple[str, ...] = ()  # columns that share the remaining width, cut to one line


Printable: TypeAlias = "str | Table | Text"  # a styled `Text` is made of `printable` strings
Report = Iterable[Printable]


def print_report(data: object, report: Report, json: bool) -> None:
    """Print a command's result: `data` if JSON was asked for, and otherwise `report`."""
    print_json(data) if json else echo(*report)


def print_batch(batch: "Batch", json: bool) -> int:
    """Print the results of a change to the library. Return the exit status: 1 if it failed and wrote nothing."""
    print_report(batch, [str(batch)], json)
    return int(batch.id is None and any(result.status == "failed" for result in batch.results))


def print_json(data: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(data)).decode())


def echo(*parts: Printable, stderr: bool = False) -> None:
    for part in parts:
        if isinstance(part, str):
            print(printable(part), file=sys.stderr if stderr else sys.stdout, flush=True)
        elif not isinstance(part, Table):
            console().print(part, soft_wrap=True)
        elif part.rows:
            console().print(_drawn(part))


def warn(message: str) -> None:
    echo(f"clew: {message}", stderr=True)


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r\n", "\n"))


def escaped(line: str, but: str = "") -> str:
    """Escape whatever could hide or reorder text, for a line that a person is asked to approve."""
    return "".join(c if c.isprintable() or c in but else ascii(c)[1:-1] for c in line)


def first_few(lines: Sequence[str], limit: int = LISTED, more: int = 0) -> list[str]:
    """Return the first lines, and one that counts the rest together with `more` that were not given."""
    rest = len(lines[limit:]) + more
    return [*lines[:limit], f"  and {rest:,} more"] if rest else list(lines)


def to_the_minute(time: str) -> str:
    return time[:16].replace("T", " ")


def console() -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 110)


def progress_bars() -> "Progress":
    """Return progress bars that show on standard error if it is a terminal, and leave nothing behind."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns, hidden = (*Progress.get_default_columns(), MofNCompleteColumn()), not sys.stderr.isatty()
    # Trials may take minutes each, so the time left is estimated from the last hour.
    return Progress(
        *columns, console=Console(stderr=True, markup=False), transient=True, speed_estimate_period=3600, disable=hidden
    )


@contextmanager
def trial_progress(label: str, total: int, done: int) -> Iterator[Callable[[], None]]:
    """Yield a function that counts one more trial, on a bar or, with no terminal, in a few lines."""
    with progress_bars() as bars:
        bar = bars.add_task(label, total=total, completed=done)

        def advance() -> None:
            nonlocal done
            bars.update(bar, completed=(done := done + 1))
            if bars.disable and total > PROGRESS_LINES and done % (total // PROGRESS_LINES + 1) == 0:
                echo(f"{label}: {done:,} of {total:,}", stderr=True)

        yield advance


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def agrees(question: str) -> bool:
    """Ask a yes-or-no question. With no terminal there is nobody to ask, and the answer is no."""
    if has_terminal():
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        with suppress(EOFError):
            return input("").strip().lower() in ("y", "yes")
    return False


def declined(outcome: str) -> ClewError:
    return ClewError(outcome + ("" if has_terminal() else "; with no terminal, add --yes"))


def _drawn(table: Table) -> "RichTable":
    from rich import box
    from rich.table import Table as RichTable

    rows = [[f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row] for row in table.rows]
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, expand=bool(table.wide))
    for at, header in enumerate(table.headers):
        is_figure = header not in table.wide and all(_FIGURE.match(row[at]) for row in rows)
        ratio = 1 if header in table.wide else None
        drawn.add_column(printable(header), justify="right" if is_figure else "left", no_wrap=True, ratio=ratio)
    for row in rows:
        drawn.add_row(*row)
    return drawn
