"""Holding what a model writes to the material that it read. This stops invention, and not misreading."""

from collections.abc import Sequence

from clew.curation.material import Piece
from clew.errors import ClewError
from clew.library.entry import Entry
from clew.library.facts import facts_of
from clew.words import clip, terms

GROUNDED = 0.6  # of a fact's terms, that the material must hold; the rest may be the model's own wording
FEWEST_TERMS = 3  # of a text that states something
_PLEASANTRIES = frozenset(
    terms("hi hello hey morning thanks cheers sorry bye later soon talk see looks sounds good great nice fine")
)


def sources_of(text: str, material: Sequence[Piece], related: Sequence[Entry]) -> list[str]:
    """The source of each fact in a text. A fact that has none is refused."""
    if len(set(terms(text)) - _PLEASANTRIES) < FEWEST_TERMS:
        raise ClewError(f"{clip(text, 80)!r} states nothing; write a whole sentence")
    held = [(piece.source, set(terms(f"{piece.speaker} {piece.text}"))) for piece in material]
    known = set(terms(" ".join(entry.text for entry in related))).union(*(words for _, words in held))
    sources = []
    for fact in facts_of(text):
        said = set(terms(fact.text))
        if invented := [value for value in fact.values if not known.issuperset(terms(value))]:
            raise ClewError(f"the material does not mention {invented[0]!r}; copy names and numbers exactly")
        if len(said & known) < GROUNDED * len(said):
            raise ClewError(f"the material does not say {clip(fact.text, 80)!r}; keep to its words")
        sources.append(max(held, key=lambda pair: len(said & pair[1]))[0])
    return list(filter(None, dict.fromkeys(sources)))
