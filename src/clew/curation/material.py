"""What a curator reads: a run, a file or a text, in parts that fit a small model."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from clew.errors import ClewError
from clew.ledger.actions import read_action
from clew.ledger.results import failure_reason
from clew.ledger.voices import PASTED, Speaker, attributed, evidence, is_preamble
from clew.library.document import decode
from clew.library.entry import SIZE_LIMIT
from clew.trace.browsing import in_full, records_of
from clew.trace.masking import mask
from clew.trace.step import PROMPT_ROLES, Step
from clew.trace.store import Store
from clew.trace.trace import Trace
from clew.words import clip, quote

PART_LENGTH = 5000  # characters; with the prompt, related entries and a reply, that fits a window of 4,096 tokens
RESULT_LENGTH = 300  # characters of a tool's output; what matters in it, the agent mostly says again
_SPEAKERS = {"user": "the user", "pasted": PASTED, "agent": "the agent", "tool": "a tool"}


class Piece(NamedTuple):
    source: str  # a step's ref or a file's path; empty for a text
    speaker: str
    text: str

    @property
    def shown(self) -> str:
        return (f"From {self.speaker}:\n" if self.speaker else "") + quote(self.text)


def read_material(store: Store, text: str | None, file: str | os.PathLike[str] | None, run: str | None) -> list[Piece]:
    match text, file, run:
        case str(), None, None:
            return _of_text(text)
        case None, str() | os.PathLike(), None:
            return _of_file(store, Path(file))
        case None, None, str():
            return _of_run(store, run)
    raise ClewError("give one thing to curate: a text, a file or a run")


def _of_text(text: str, source: str = "") -> list[Piece]:
    if len(text) > SIZE_LIMIT:
        raise ClewError(f"{source or 'the text'} is over {SIZE_LIMIT:,} characters; curate it in parts")
    return [Piece(source, "", piece) for piece in _split(mask(evidence(text)))]


def _of_file(store: Store, path: Path) -> list[Piece]:
    """It is cited by its path in the project, or its name: an entry is shared, and this machine's folders are not."""
    try:
        with path.open("rb") as file:
            text = decode(file.read(4 * SIZE_LIMIT + 4)).text
    except OSError as error:
        raise ClewError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise ClewError(f"{path} is not text")
    whole, project = path.resolve(), store.home.parent
    return _of_text(text, whole.relative_to(project).as_posix() if whole.is_relative_to(project) else path.name)


def _of_run(store: Store, run: str) -> list[Piece]:
    records_of(store, run := in_full(store, run))
    trace = Trace(store, run)
    with trace.reading():
        steps = [step for step in trace.order if step.ref not in trace.abandoned and step.role not in PROMPT_ROLES]
    return [
        Piece(step.ref, _SPEAKERS[speaker], text)
        for step in steps
        for speaker, said in attributed(step)
        for text in _split(_telling(step, speaker, said))
    ]


def parts(pieces: Iterable[Piece]) -> list[list[Piece]]:
    grouped: list[list[Piece]] = []
    room = 0
    for piece in pieces:
        if len(piece.shown) > room:
            grouped.append([])
            room = PART_LENGTH
        grouped[-1].append(piece)
        room -= len(piece.shown)
    return grouped


def _telling(step: Step, speaker: Speaker, text: str) -> str:
    if speaker == "tool":
        return clip(failure_reason(text) or text.strip(), RESULT_LENGTH)
    return "" if is_preamble(step.text) else "\n".join([text, *(read_action(call).description for call in step.calls)])


def _split(text: str) -> Iterator[str]:
    text, start, most = text.strip(), 0, PART_LENGTH * 9 // 10
    while start < len(text):
        ends = (text.rfind(gap, start + most // 2, start + most) for gap in ("\n\n", "\n", ". ", " "))
        end = len(text) if len(text) - start <= most else next((end + 1 for end in ends if end > 0), start + most)
        yield text[start:end].strip()
        start = end
