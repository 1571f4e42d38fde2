"""What the recorded actions of a run needed from earlier steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from clew.formats.openai import Message, read_message, tools_size
from clew.trace.step import Step
from clew.window.budget import room_for_input
from clew.window.meter import Meter
from clew.words import lines, names, squeeze

# Characters on each side of a name that must be shown with it. A bare list of names tells a model nothing.
CONTEXT = 10
LARGEST_TASK = 0.75  # of the window's room; beside a larger one, no policy has anything to decide


class Need(NamedTuple):
    name: str
    sightings: tuple[str, ...]  # the name as it stood in earlier lines, oldest first

    def is_met(self, shown: str) -> bool:
        return self.name in shown and any(sighting in shown for sighting in self.sightings)


def needs_past_window(messages: Sequence[Message], tools: Any, window: int) -> Iterator[tuple[int, list[Need]]]:
    """The place and the needs of each reply that has some, and whose history did not fit. No policy has a say."""
    meter, turns = Meter(), list(map(read_message, messages))
    steps, room = [turn.step for turn in turns], room_for_input(window, None) - meter.tokens(tools_size(tools))
    before = list(accumulate((meter.tokens(turn.size) for turn in turns), initial=0.0))
    if before[-1] > room and before[_task_end(steps)] <= LARGEST_TASK * room:
        yield from ((at, needs) for at, needs in enumerate(_needs(steps)) if needs and before[at] > room)


def _needs(steps: Sequence[Step]) -> Iterator[list[Need]]:
    """For each step, the paths, ids and symbols that the agent acts on, an earlier step held, and the task did not."""
    given = {name for step in steps[: _task_end(steps)] for name in names(step.full_text)}
    seen: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for step in steps:
        action = ("\n".join(call.text for call in step.calls) or step.text) if step.role == "assistant" else ""
        used = names(action) - {call.name for call in step.calls}  # a tool's name comes with its definition
        yield [Need(name, tuple(seen[name])) for name in sorted(used) if name in seen]
        for line in map(squeeze, lines(step.full_text)):
            for name in names(line) - given:
                at = line.index(name)
                seen[name][line[max(at - CONTEXT, 0) : at + len(name) + CONTEXT].strip()] = None


def _task_end(steps: Sequence[Step]) -> int:
    return next((end for end, step in enumerate(steps, 1) if step.role == "user"), 0)
