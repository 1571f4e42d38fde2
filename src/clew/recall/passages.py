"""Split a step into passages small enough to quote."""

from collections.abc import Iterator

from clew.ledger.speakers import attributed
from clew.store.index import Passage
from clew.store.step import PROMPT_ROLES, Step
from clew.times import timestamp
from clew.words import lines, squeeze

PASSAGE_LENGTH = 480  # characters: a paragraph or a few lines of output, and a chat message whole
KINDS = ("user", "pasted", "agent", "call", "tool", "system")


def passages(step: Step) -> list[Passage]:
    run, _, number = step.ref.rpartition(":")
    said = [("system" if step.role in PROMPT_ROLES else kind, text) for kind, text in attributed(step)]
    texts: list[tuple[str, str]] = [(kind, piece) for kind, text in said for piece in _split(text)]
    texts += [("call", text) for call in step.calls for text in _split(call.text)]
    time = int(timestamp(step.time))
    return [
        Passage(run, int(number), piece, kind, _speaker(step, kind), time, text)
        for piece, (kind, text) in enumerate(texts)
    ]


def _speaker(step: Step, kind: str) -> str:
    """Return the name to quote a passage under. A role that Clew does not know is a name."""
    if kind == "tool":
        return "" if step.role in ("tool", "user") else squeeze(step.name or step.role)
    return "" if kind == "pasted" else squeeze(step.name or "")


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


def _lines(text: str) -> list[str]:
    rows = [" ".join(line.split()) for line in text.splitlines()]
    if max(map(len, rows), default=0) <= PASSAGE_LENGTH:
        return rows
    return [group for row in rows for group in _sentence_groups(row)]


def _sentence_groups(line: str) -> Iterator[str]:
    start = 0
    while len(line) - start > PASSAGE_LENGTH:
        end = line.rfind(". ", start + PASSAGE_LENGTH // 4, start + PASSAGE_LENGTH) + 2
        piece = line[start:end] if end > 1 else next(lines(line[start : start + PASSAGE_LENGTH]))
        yield piece.strip()
        start += len(piece)
    yield line[start:]
