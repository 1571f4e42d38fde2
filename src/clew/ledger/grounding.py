"""Does the source support this? It compares words, so it stops invention and not misreading."""

import re
from collections.abc import Set
from typing import NamedTuple

from clew.ledger.english import mentions, values
from clew.words import sentences, terms

_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_CODE = re.compile(r"`([^`]+)`|(?<![\w-])(--?[a-z][\w-]*)")  # a command or an option


class Support(NamedTuple):
    held: frozenset[str]  # the claim's terms that the source has
    missing: frozenset[str]  # and those that it lacks, which may be the claim's own wording
    invented: list[str]  # the claim's exact values that the source lacks, which no wording excuses

    @property
    def share(self) -> float:
        """The share of the claim's terms that the source holds; 1 if it has none."""
        return len(self.held) / (len(self.held) + len(self.missing)) if self.missing else 1.0


def support(claim: str, source: str, *, ignoring: Set[str] = frozenset(), is_advice: bool = False) -> Support:
    """Return how much of a claim a source supports. Each caller chooses the share that it needs.

    The terms in `ignoring` do not count. Advice opens with a verb, so there a capital does not make a word a name.
    """
    known, plain = set(terms(source)), _THOUSANDS.sub("", source.casefold())
    invented = []
    for value in exact_parts(claim, is_advice=is_advice):
        # A plain name may take an ending, and a command may be spaced or quoted otherwise.
        by_terms = value.isalpha() or " " in value or value.startswith("-")
        if known.issuperset(terms(value)) if by_terms else mentions(plain, _THOUSANDS.sub("", value)):
            known.update(terms(value))
        else:
            invented.append(value)
    said = frozenset(terms(claim)) - ignoring
    return Support(said & known, said - known, invented)


def exact_parts(claim: str, *, is_advice: bool = False) -> list[str]:
    """Return what cannot be paraphrased in a claim, in lower case: names, figures, commands and options."""
    found = [
        value for sentence in sentences(claim) for value in values(sentence) if not (is_advice and value.isalpha())
    ]
    return list(dict.fromkeys([*found, *("".join(groups).casefold() for groups in _CODE.findall(claim))]))
