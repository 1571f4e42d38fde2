"""Setting other people's text inside Clew's own, so that it cannot pass for Clew's."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clew.ledger.episode import Cited, Episode
from clew.ledger.voices import PASTED
from clew.trace.refs import alias, short
from clew.words import quote, sentences, squeeze

LIBRARY = "the library"  # as the speaker of an entry
_SPEAKERS = {
    "user": "the user",
    "pasted": PASTED,
    "agent": "you",
    "call": "your call",
    "tool": "a tool",
    "system": "the system prompt",
}


class Quotation(NamedTuple):
    ref: str
    order: tuple[int, int]  # greater for a later one
    words: str
    text: str  # as a note shows it
    why: str = ""  # in Clew's own words alone, since forgetting does not read it
    score: float | None = None

    def because(self, why: str, score: float | None = None) -> "Quotation":
        return self._replace(why=why, score=score and round(score, 3))


def quotation(ref: str, order: tuple[int, int], speaker: str, text: str, remark: str = "") -> Quotation:
    """`speaker` is a kind of passage, or a name."""
    return Quotation(
        ref, order, squeeze(text), f"[{short(ref)}] from {_SPEAKERS.get(speaker, speaker)}{remark}:\n{quote(text)}"
    )


def superseded(text: str, by: str, *, sure: bool = True) -> str:
    """The remark on words that a later step has revised."""
    return f" ({'' if sure else 'probably '}{'partly ' * (len(sentences(text)) > 1)}superseded by {short(by)})"


def revising(old: str, *, sure: bool = True) -> str:
    """The remark on words that revise an earlier step."""
    return f" (current; {'' if sure else 'probably '}revises {short(old)})"


def recounted(episode: Episode, lines: Iterable[tuple[str, Cited]]) -> Iterator[tuple[str, str]]:
    """The refs of these lines of an episode, each with its text. The first has the heading."""
    for number, (label, line) in enumerate(lines):
        heading = "" if number else episode.heading.replace(episode.run, alias(episode.run), 1) + ":\n"
        yield line.ref, heading + quote(f"{label}: {line.text} [{short(line.ref)}]")
