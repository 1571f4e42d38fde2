"""Which calls a tool or a pasted text spelt out first. That an agent obeyed does not make them the user's wish."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from clew.coach.pitfalls.course import Outcome
from clew.coach.pitfalls.fixes import settings_of
from clew.coach.pitfalls.shapes import FILE_TOOLS, Shape
from clew.coach.pitfalls.slips import mentions
from clew.learning.mining.usage import usage_of
from clew.ledger.voices import spoken_in
from clew.trace.records import Note
from clew.trace.step import Step


class Dictation:
    """For one run. It goes by the very words, so a call that a tool only described is not found."""

    def __init__(self, steps: Sequence[Step], notes: Mapping[str, Note], *, is_delegated: bool) -> None:
        """A subagent's prompt and Clew's own notes may both pass on what a tool said elsewhere."""
        self._said = [
            [(is_foreign or (is_delegated and step.role == "user"), text) for is_foreign, text in spoken_in(step)]
            + ([(True, notes[step.ref].text)] if step.ref in notes else [])
            for step in steps
        ]
        self._places = {step.ref: at for at, step in enumerate(steps)}

    def told(self, phrase: str, outcome: Outcome) -> bool:
        """Whether the first to say it was neither the user nor the agent, before that action was answered."""
        earlier = chain.from_iterable(self._said[: self._places[outcome.attempt.result.ref]])
        return next((is_foreign for is_foreign, text in earlier if mentions(text, phrase)), False)

    def dictated(self, outcomes: Sequence[Outcome]) -> Iterator[str]:
        """The calls' refs."""
        is_heard: dict[str, bool] = {}  # as it was at first, since a tool may echo what it is given
        for outcome in outcomes:
            phrases = set(_phrases(outcome.shape))
            is_heard |= {phrase: self.told(phrase, outcome) for phrase in phrases - is_heard.keys()}
            if any(is_heard[phrase] for phrase in phrases):
                yield outcome.attempt.move.item.ref


def _phrases(shape: Shape) -> Iterator[str]:
    """What a lesson might repeat of a call. A bare name such as `pytest` turns up in any output by chance."""
    if not shape.shell:
        if not shape.paths:
            yield shape.main.program
        return
    yield from settings_of(shape.text).split()
    for one in () if shape.only_looks else shape.commands:
        is_plain = one.program in FILE_TOOLS
        if one.words or not is_plain:
            yield " ".join([one.program, *one.words])
        if not is_plain and not (start := usage_of(one).start).isalnum():
            yield from (start, start.removeprefix("./"))
