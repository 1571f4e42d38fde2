"""What the user told earlier runs, and has not taken back."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby, islice
from typing import NamedTuple

from clew.ledger.lasting import Firmness, lasting
from clew.ledger.observation import Observation
from clew.ledger.revisions import Revisions
from clew.recall.earlier import SHORT_TASK, Earlier
from clew.words import terms

PASSAGES_READ = 4000  # the user's latest: months of typing
SAYINGS_KEPT = 300  # the latest of each firmness
SHARED_TERMS, SHARED_PART = 2, 0.4  # that a saying and a prompt have in common: a count, and a part of the shorter
COMMON = 0.1  # of the sayings; a term that more of them hold names no subject
FEW = 3  # sayings that may hold a term however few there are


class Saying(NamedTuple):
    ref: str
    time: int
    text: str
    firmness: Firmness


def told(earlier: Earlier, own: Collection[str]) -> Sequence[Saying]:
    """Newest first, each once."""
    kept: dict[str, Saying] = {}
    for saying in _sayings(earlier, own):
        kept.setdefault(saying.text.casefold(), saying)
    firmest = (islice((one for one in kept.values() if one.firmness is level), SAYINGS_KEPT) for level in Firmness)
    chosen = {saying for level in firmest for saying in level}
    return _current(tuple(saying for saying in kept.values() if saying in chosen))


def bearing_on(prompt: str, sayings: Sequence[Saying]) -> list[Saying]:
    """Those on the prompt's subject, the closest first."""
    asked, held = set(terms(prompt[:SHORT_TASK])), {saying: set(terms(saying.text)) for saying in sayings}
    holders = Counter(term for about in held.values() for term in about)
    telling = {term for term in asked if holders[term] <= max(FEW, COMMON * len(sayings))}
    shared = {saying: len(about & telling) for saying, about in held.items()}
    close = [one for one in sayings if shared[one] >= max(SHARED_TERMS, SHARED_PART * min(len(asked), len(held[one])))]
    return sorted(close, key=lambda saying: -shared[saying])


def is_delegated(run: str, earlier: Earlier) -> bool:
    """Whether a run is a subagent's, whose prompts another agent wrote."""
    session = run.rpartition(".")[0]
    return bool(session) and earlier.traces.exists(session)


def _sayings(earlier: Earlier, own: Collection[str]) -> Iterator[Saying]:
    delegated = cache(lambda run: is_delegated(run, earlier))
    passages = earlier.typed(own, PASSAGES_READ)
    recency = {run: place for place, run in enumerate(earlier.traces.catalogue.sizes())}  # times are whole seconds
    passages.sort(key=lambda one: (-one.time, recency.get(one.run, 0), -one.step, one.piece))
    for _, group in groupby(passages, key=lambda passage: passage.place):
        pieces = list(group)
        if not delegated(pieces[0].run):
            found = lasting("\n".join(piece.text for piece in pieces))
            yield from (Saying(pieces[0].ref, pieces[0].time, text, firmness) for text, firmness in found)


@lru_cache(maxsize=4)  # a session asks at each prompt, and other sessions seldom speak meanwhile
def _current(sayings: tuple[Saying, ...]) -> Sequence[Saying]:
    """What revises a saying takes its place, and is as firm as it was."""
    revisions, items = Revisions(), {}
    for position, saying in enumerate(reversed(sayings)):
        items[item := Observation("ask", saying.text, saying.ref, position, frozenset())] = saying
        revisions.add(item, saying.text, "")
    for old in revisions.successor:
        new = revisions.current(old)
        items[new] = items[new]._replace(firmness=max(items[new].firmness, items[old].firmness))
    return [saying for item, saying in reversed(items.items()) if item not in revisions.successor]
