"""What a person sees before a lesson is promoted."""

import difflib
from collections import Counter
from collections.abc import Iterator

from clew.cli.output import spelt_out
from clew.learning.promoting.promotion import File
from clew.learning.promoting.replaying import Replay, Stop
from clew.lessons.lesson import Lesson
from clew.library.document import decode
from clew.trace.refs import run_of
from clew.words import clip, counted

STOPS_SHOWN = 5  # of each sort; --json has them all
LINE_WIDTH = 160


def file_diff(file: File) -> str:
    before, after = (decode(data or b"").text.splitlines() for data in (file.before, file.after))
    state = "new" if file.before is None else "deleted" if file.after is None else "changed"
    lines = [f"{file.path} ({state})", *list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]]
    return "".join(f"{spelt_out(line)}\n" for line in lines)


def replay_lines(lesson: Lesson, replay: Replay) -> Iterator[str]:
    yield f"The check stops any call {lesson.check}. The agent is told:\n\n{lesson.told}\n"
    if lesson.projects:
        yield f"The lesson is about {' and '.join(lesson.projects)}, but a check holds for every run in this store.\n"
    yield f"Replayed over {replay.calls:,} calls in {replay.runs:,} stored runs:\n"
    yield from _group("Caught (they slipped, or the user corrected them)", replay.caught)
    yield from _group("Wrongly stopped (they worked)", replay.wrongly_stopped)
    if replay.unclear:
        yield from _group("Unclear (they ran and reported a failure, as a test may)", replay.unclear)


def _group(title: str, stops: list[Stop]) -> Iterator[str]:
    """One example of each thing that was said, the commonest first."""
    runs = len({run_of(stop.ref) for stop in stops})
    yield f"{title}: {len(stops):,}" + f" in {counted(runs, 'run')}" * bool(stops)
    examples = {stop.said or stop.call: stop for stop in reversed(stops)}
    for key, count in Counter(stop.said or stop.call for stop in stops).most_common(STOPS_SHOWN):
        stop = examples[key]
        yield clip(f"  {stop.ref}  {stop.call}", LINE_WIDTH)
        if stop.said:
            yield clip(f"    > {stop.said}", LINE_WIDTH) + f"  ({count:,} times)" * (count > 1)
    yield ""
