"""Splitting a step into pieces small enough to quote."""

from collections.abc import Iterator

from clew.ledger.voices import evidence
from clew.trace.step import Step
from clew.words import lines, squeeze

PASSAGE_LENGTH = 480  # characters: a paragraph or a few lines of output, and a chat message whole


def passages(step: Step) -> Iterator[str]:
    for text in (evidence(step.text), *(call.text for call in step.calls)):
        yield from _split(text)


def _split(text: str) -> Iterator[str]:
    piece: list[str] = []
    length = 0
    for line in _lines(text):
        # A blank line ends a passage early, so that a paragraph is seldom split.
        if piece and (length + len(line) > PASSAGE_LENGTH or (not line and length > PASSAGE_LENGTH / 3)):
            yield "\n".join(piece)
            piece, length = [], 0
        if line:
            piece.append(line)
            length += len(line) + 1
    if piece:
        yield "\n".join(piece)


def _lines(text: str) -> Iterator[str]:
    for line in map(squeeze, text.splitlines()):
        yield from [line] if len(line) <= PASSAGE_LENGTH else _sentence_groups(line)


def _sentence_groups(line: str) -> Iterator[str]:
    start = 0
    while len(line) - start > PASSAGE_LENGTH:
        end = line.rfind(". ", start + PASSAGE_LENGTH // 4, start + PASSAGE_LENGTH) + 2
        piece = line[start:end] if end > 1 else next(lines(line[start : start + PASSAGE_LENGTH]))
        yield piece.strip()
        start += len(piece)
    yield line[start:]
