"""`clew prune`."""

import sys
from collections import Counter
from collections.abc import Iterator

from clew.memory import Memory
from clew.store.health import beside_traces, readable_size
from clew.ui.cli.arguments import Flag, Json
from clew.ui.cli.output import agrees, declined, has_terminal, print_json, printable
from clew.upkeep.prune import PruneReport, carry_out, plan
from clew.words import counted

SHOWN = 10  # runs; --json has them all
_WHY = {
    "in use": "still being written",
    "inherited": "a fork that stays inherits from it",
    "forgotten": "it marks steps as forgotten, which keeps a second import from bringing them back",
    "unreadable": "its trace cannot be read; `clew doctor` says why",
}


def prune(
    *,
    older_than: str | None = None,
    max_size: str | None = None,
    yes: Flag = False,
    dry_run: Flag = False,
    json: Json = False,
) -> None:
    """Delete old runs, oldest first, after showing which. Entries and lessons stay. It cannot be undone.

    Args:
        older_than: Such as `90d`, `12w` or `36h`, since a run's last step. An imported run has its source's dates.
        max_size: Such as `2GB`: the most that the remaining traces may take.
        yes: Do not ask.
        dry_run: Only show what would go.
    """
    with Memory() as memory:
        planned = plan(memory.store, older_than, max_size)
        report = planned.report
        asks = bool(report.runs) and not (yes or dry_run)
        if not json or (asks and has_terminal()):
            print(printable("\n".join(_planned(report))), file=sys.stderr if json else sys.stdout, flush=True)
        refused = asks and not agrees("Delete them?")
        if not (dry_run or refused):
            report = carry_out(memory.store, memory.views, planned)
        if json:
            print_json(report)
        elif planned.report.runs and not refused:
            print("Nothing was changed." if dry_run else _outcome(report, planned.report))
        if not (json or refused) and (others := beside_traces(memory.store)):
            print(f"Beside the traces, the store has {others}.")
        if refused:
            raise declined("nothing was pruned")


def _planned(report: PruneReport) -> Iterator[str]:
    if report.runs:
        freed = readable_size(report.freed)
        yield f"Pruning takes {counted(len(report.runs), 'run')} ({freed}), by the day of the last step:"
        shown = report.runs if len(report.runs) <= SHOWN + 1 else (*report.runs[: SHOWN - 1], None, report.runs[-1])
        for run in shown:
            yield f"  {run.last[:10]}  {run.id}" if run else f"  and {len(report.runs) - SHOWN:,} more, up to"
    else:
        yield f"Nothing to prune. The traces take {readable_size(report.left)}."
    for why, count in Counter(report.kept.values()).items():
        yield f"Kept all the same: {counted(count, 'run')} ({_WHY[why]})."
    if report.runs:
        yield "Entries and lessons keep their quotes. This cannot be undone."


def _outcome(report: PruneReport, planned: PruneReport) -> str:
    indexes = f" and {readable_size(report.freed_in_cache)} of indexes" if report.freed_in_cache else ""
    said = f"Pruned {counted(len(report.runs), 'run')}, which freed {readable_size(report.freed)} of traces{indexes}."
    if spared := len(planned.runs) - len(report.runs):
        said += f" Left alone, since another process was at them: {counted(spared, 'run')}."
    return f"{said} The traces now take {readable_size(report.left)}."
