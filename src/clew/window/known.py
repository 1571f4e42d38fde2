"""What the library surely knows of what the user asks."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from clew.recall.earlier import Earlier
from clew.window.quoting import LIBRARY, Quotation, quotation

if TYPE_CHECKING:
    from clew.library.entry import Entry


class Known(NamedTuple):
    entry: "Entry"
    quotation: Quotation

    def outdates(self, text: str) -> bool:
        from clew.recall.joining import outdates  # with the library's code, which a store without one never loads

        return outdates(self.entry, text)


def consult(earlier: Earlier, questions: Iterable[str]) -> list[Known]:
    known = []
    for found in filter(None, map(earlier.known, questions)):
        if not (text := found.passage if found.entry.lesson is None else _told(found.entry)):
            continue
        dated = f", as of {found.entry.updated[:10]}" if found.entry.updated else ""
        quoted = quotation(found.entry.ref, (0, 0), LIBRARY, text, dated)
        known.append(Known(found.entry, quoted.because("the library surely answers what is asked", found.score)))
    return known


def _told(entry: "Entry") -> str:
    """A lesson goes whole, and in the words of a dose, by which one that is in view is known."""
    from clew.lessons.lesson import read_lesson

    try:
        return read_lesson(entry).told
    except ValueError:
        return ""
