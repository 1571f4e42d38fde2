"""`clew doctor`."""

from collections.abc import Iterator
from itertools import groupby

from clew.integrations.install.check import check as check_installs
from clew.memory import Memory
from clew.store.diagnosis import Diagnosis
from clew.store.store import locate_store
from clew.ui.cli.arguments import Flag, Json
from clew.ui.cli.output import print_json, printable
from clew.upkeep.doctor.examine import DoctorReport, examine
from clew.words import counted

SHOWN = 5  # findings of one kind; --json has them all


def doctor(*, fix: Flag = False, json: Json = False) -> int:
    """Check the store, the models and the installs, and say how to mend what is wrong. The status is 1 for a fault.

    Args:
        fix: Rebuild corrupt caches and remove outdated ones. Nothing else is ever changed.
    """
    with Memory(locate_store()) as memory:
        report = examine(memory.store, memory.views, check_installs, fix=fix)
    if json:
        print_json(report)
    else:
        print(printable("\n".join(_lines(report))))
        if fix and not report.may_fix:
            print("No cache is rebuilt while the store cannot be opened or written, or a lock stays held.")
    return int(not report.healthy)


def _lines(report: DoctorReport) -> Iterator[str]:
    faults, warnings, sound = ([one for one in report.findings if one.level == at] for at in ("fault", "warning", "ok"))
    yield report.store
    yield from (f"  {one.kind:<9} {one.text}" for one in sound)
    if report.fixed:
        yield f"\nCleared, to be made anew: {counted(len(report.fixed), 'cache')}."
    for found in (faults, warnings):
        for _, alike in groupby(sorted(found, key=lambda one: (one.kind, one.mend)), lambda one: (one.kind, one.mend)):
            yield from _explained(list(alike))
    counts = [counted(len(found), name) for found, name in ((faults, "fault"), (warnings, "warning")) if found]
    yield f"\n{', '.join(counts if faults else ['No faults', *counts])}."


def _explained(alike: list[Diagnosis]) -> Iterator[str]:
    yield ""
    yield from (f"{one.level}: {one.path + ': ' if one.path else ''}{one.text}" for one in alike[:SHOWN])
    if alike[SHOWN:]:
        yield f"  and {len(alike) - SHOWN:,} more of the kind"
    yield f"  mend: {alike[0].mend}"
