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
        dated = f", as of {found.entry.updated[:10]}" if found.entry.updated else ""
        quoted = quotation(found.entry.ref, (0, 0), LIBRARY, found.passage, dated)
        known.append(Known(found.entry, quoted.because("the library surely answers what is asked", found.score)))
    return known
