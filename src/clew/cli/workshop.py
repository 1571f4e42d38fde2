"""What the workshop's commands share: their options, the progress of trials, and how a report ends."""

import sys
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from clew.errors import ClewError
from clew.workshop.running import INTERRUPTED
from clew.workshop.spec import Spec, load_spec

MOST_PARALLEL = 256  # each trial is a process
LOG_LINES = 20  # of progress, where there is no terminal to draw a bar on

SpecName = Annotated[str, Parameter(help="A spec's file, or the name of one that ships: `replay`, `long-horizon`.")]
Model = Annotated[str | None, Parameter(help="The agent's model, in place of the spec's.")]
Upstream = Annotated[str | None, Parameter(help="The base URL where that model is served, in place of the spec's.")]
Changes = Annotated[
    list[str] | None,
    Parameter(name="--set", negative="", json_list=False, help="Change a key of the spec, as `agent.window=4000`."),
]
Parallel = Annotated[
    int, Parameter(validator=validators.Number(gte=1, lte=MOST_PARALLEL), help="How many trials run at once.")
]


def spec_from(name: str, model: str | None, upstream: str | None, changes: Sequence[str] | None) -> Spec:
    named = {key: value for key, value in {"agent.model": model, "agent.upstream": upstream}.items() if value}
    return load_spec(name, dict(map(_change, changes or ())) | named)


@contextmanager
def progress(label: str, total: int, done: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and a few lines elsewhere."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True, markup=False)
    # Trials may take minutes each, and the time left is judged from those of the last hour.
    bars = Progress(*columns, console=console, transient=True, speed_estimate_period=3600, disable=not _is_watched())
    bar = bars.add_task(label, total=total, completed=done)

    def advance() -> None:
        nonlocal done
        done += 1
        bars.advance(bar)
        if not _is_watched() and total > LOG_LINES and done % (total // LOG_LINES + 1) == 0:
            print(f"{label}: {done:,} of {total:,}", file=sys.stderr)

    with bars if _is_watched() else nullcontext():
        yield advance


def how_to_go_on(stopped: str) -> str:
    how = "Run" if stopped in ("", INTERRUPTED) else "Raise the spec's [budget], or use --set, and run"
    return f"{how} the same command again to go on. No scored trial is run twice."


def write_html(path: Path | None, view: str, report: object) -> None:
    if path:
        from clew.web.exporting import write

        write(path, f"{view}_file", report=report)
        print(f"Wrote {path}", file=sys.stderr)


def _is_watched() -> bool:
    return sys.stderr.isatty()


def _change(text: str) -> tuple[str, Any]:
    """A value is read as TOML if it can be, and otherwise as plain text."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ClewError(f"--set {text!r} must be KEY=VALUE, as in agent.window=4000")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return key.strip(), value
