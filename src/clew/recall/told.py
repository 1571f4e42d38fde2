"""What the user told earlier runs, and has not taken back."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby, islice
from typing import NamedTuple

from clew.ledger.lasting import Firmness, lasting_among
from clew.ledger.observation import Observation
from clew.ledger.revisions import Revisions
from clew.recall.earlier import SHORT_TASK, Earlier
from clew.recall.passages import Passage
from clew.words import terms

PASSAGES_READ = 4000  # the user's latest: months of typing
SAYINGS_KEPT = 300  # the latest of each firmness
SHARED_TERMS, SHARED_PART = 2, 0.4  # that a saying and a prompt have in common: a count, and a part of the shorter
REMARK_PART = 0.3  # of the longer, for a mere remark: a long text shares a few words with anything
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

    def is_close(saying: Saying) -> bool:
        shorter, longer = sorted([len(asked), len(held[saying])])
        part = REMARK_PART * longer if saying.firmness is Firmness.REMARK else 0
        return shared[saying] >= max(SHARED_TERMS, SHARED_PART * shorter, part)

    return sorted(filter(is_close, sayings), key=lambda saying: -shared[saying])


def latest_session(earlier: Earlier, own: Collection[str]) -> str | None:
    """The run in which the user last spoke, whenever it was stored."""
    return next((passage.run for passage in _typed(earlier, own)), None)


def _typed(earlier: Earlier, own: Collection[str]) -> list[Passage]:
    """Newest first, and without subagents' prompts, which another agent wrote."""
    is_delegated = cache(lambda run: "." in run and earlier.traces.exists(run.rpartition(".")[0]))
    passages = [one for one in earlier.typed(own, PASSAGES_READ) if not is_delegated(one.run)]
    recency = {run: place for place, run in enumerate(earlier.traces.catalogue.sizes())}  # times are whole seconds
    now = time.time()

    @cache
    def stored_after(run: str) -> int:
        """Of what is dated in the future, only the order of storing is known."""
        before = (one.time for one in passages if one.time <= now and recency.get(one.run, 0) >= recency.get(run, 0))
        return max(before, default=0)

    def age(one: Passage) -> tuple[int, ...]:
        return -(one.time if one.time <= now else stored_after(one.run)), recency.get(one.run, 0), -one.step, one.piece

    return sorted(passages, key=age)


def _sayings(earlier: Earlier, own: Collection[str]) -> Iterator[Saying]:
    for _, group in groupby(_typed(earlier, own), key=lambda passage: passage.place):
        pieces = list(group)
        found = lasting_among("\n".join(piece.text for piece in pieces))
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
