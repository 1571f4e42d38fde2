"""The seam where a writer tells a run's story, and what it is given."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from clew.ledger.speakers import Speaker, attributed
from clew.store.records import StoryLine
from clew.store.step import PROMPT_ROLES, Step
from clew.words import ends

STEPS_READ = 2000  # the latest, beside the opening and those that the last story cites; a bound on the work
OPENING_STEPS = 10
ENDS_READ = 20_000  # characters at each end of a step


class StepText(NamedTuple):
    """One speaker's part of a step, with secrets masked."""

    ref: str
    speaker: Speaker | Literal["call"]
    text: str
    is_new: bool  # no earlier story has read it


@dataclass(frozen=True)
class Material:
    """What a story is written from."""

    steps: Sequence[StepText]  # oldest first
    earlier: Sequence[StoryLine]  # the last story, which the new one replaces
    room: int  # about how many characters the ledger has for the lines
    window: int  # the run's, in tokens
    user: str = ""  # whose run it is; empty for the owner
    in_view: Set[str] = frozenset()  # the refs of the steps that the run's latest request held whole
    sent: int = 0  # the tokens of that request


class Writer(Protocol):
    def write(self, material: Material) -> Iterable[StoryLine]:
        """Return the story, with each topic's weightiest lines first. It is called on a background thread."""


def step_texts(order: Sequence[Step], read: int, cited: Set[str], abandoned: Set[str]) -> Iterator[StepText]:
    """Yield the texts of the steps that still stand. An earlier story has read the first `read`, and cites these."""
    for position, step in enumerate(order):
        is_wanted = not OPENING_STEPS <= position < len(order) - STEPS_READ or step.ref in cited
        if not is_wanted or step.forgotten or step.ref in abandoned or step.role in PROMPT_ROLES:
            continue
        for speaker, text in attributed(step):
            if text := "(flagged as an error)\n" * bool(step.failed) + text.strip():
                yield StepText(step.ref, speaker, ends(text, ENDS_READ), position >= read)
        for call in step.calls:
            yield StepText(step.ref, "call", ends(call.text, ENDS_READ), position >= read)
