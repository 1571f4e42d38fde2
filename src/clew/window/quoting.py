"""Setting other people's text inside Clew's own, so that it cannot pass for Clew's."""

from typing import NamedTuple

from clew.words import quote, squeeze

LIBRARY = "the library"  # as the speaker of an entry
_SPEAKERS = {"user": "the user", "agent": "you", "call": "your call", "tool": "a tool", "system": "the system prompt"}


class Quotation(NamedTuple):
    ref: str
    order: tuple[int, int]  # greater for a later one
    words: str
    text: str  # as a note shows it


def quotation(ref: str, order: tuple[int, int], speaker: str, text: str, remark: str = "") -> Quotation:
    """`speaker` is a kind of passage, or a name."""
    return Quotation(
        ref, order, squeeze(text), f"[{ref}] from {_SPEAKERS.get(speaker, speaker)}{remark}:\n{quote(text)}"
    )
