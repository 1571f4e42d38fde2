"""`clew learn`."""

from collections.abc import Iterator

from clew.cli.options import Flag, Json
from clew.cli.output import print_json, printable
from clew.errors import ClewError
from clew.learning.report import Report
from clew.memory import Memory
from clew.words import clip, counted, squeeze

SHOWN = 20  # lessons, the best, beside any that retired
LINE = 200  # characters of each


def learn(*, distil: Flag = False, again: Flag = False, dry_run: Flag = False, json: Json = False) -> None:
    """Draw lessons from the runs that have not been read yet.

    Args:
        distil: Have the language model read the runs too.
        again: Read every run anew. None counts twice.
        dry_run: Report, and neither write a lesson nor call a model.
    """
    with Memory() as memory:
        report = memory.learn(distil=distil, again=again, dry_run=dry_run)
    if json:
        print_json(report)
    else:
        print(printable("\n".join(_lines(report))))
    if report.stopped:
        raise ClewError(f"the model has {counted(report.undistilled, 'run')} left to read: {report.stopped}")


def _lines(report: Report) -> Iterator[str]:
    shown = [one for at, one in enumerate(report.lessons) if at < SHOWN or one.status == "retired"]
    for one in shown:
        yield f"{'added' if one.new else 'updated':<8}{one.ref} ({one.status}, {counted(one.support, 'run')})"
        yield f"        {clip(squeeze(one.told), LINE)}"
        if one.status == "retired":
            yield f"        Retired: {'; '.join([one.because, *one.warnings])}."
    if rest := len(report.lessons) - len(shown):
        yield f"and {rest:,} more"
    read = f"Read {counted(report.read, 'run')}" if report.read else "There were no new runs to read"
    model = f"; the model read {report.distilled:,} of {report.distilled + report.undistilled:,}"
    yield f"{read}{model if report.distilled or report.undistilled else ''}."
    if report.others:
        yield f"Left out {counted(report.others, 'run')} of other users or of none; `archive` makes new ones yours."
    new = sum(one.new for one in report.lessons)
    changes = f"{counted(new, 'new lesson')} and {counted(len(report.lessons) - new, 'update')}"
    if report.batch:
        yield f"Wrote {changes}. `clew lessons` lists them, and `clew undo` takes them back."
    else:
        yield f"This was a dry run: {changes}, and nothing was written." if report.lessons else "Nothing was written."
    if report.waiting:
        yield f"Remembered for a later run to bear out: {counted(report.waiting, 'finding')}."
