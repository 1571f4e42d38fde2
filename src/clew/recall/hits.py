"""What `recall` and `ask` return."""

import time
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from clew.ledger.observation import Kind, Observation
from clew.ledger.revisions import Revisions
from clew.ledger.statements import plain_sentences, statements
from clew.recall.ranking import RankedStep, Why
from clew.times import local

ENTRY = "entry"  # the kind of a hit from the library
COMPARED = 10  # first hits, among which revisions are looked for
EXACT, EQUIVALENT, DIRECT, ONE_CALL, AGENT = range(5)
TIERS = ("exact cache", "equivalent question", "no model", "one model call", "agent loop")
NOT_IN_MEMORY = "That is not in memory."


class Hit(Struct, frozen=True):
    ref: str
    text: str
    score: float  # about the chance that it is what was asked for
    kind: str
    time: str
    superseded_by: str | None = None
    why: Why = ()


class Answer(Struct, frozen=True):
    text: str
    tier: int  # 0 the exact cache, 1 an equivalent question's answer, 2 no model, 3 one call, 4 an agent loop
    refs: tuple[str, ...] = ()  # the entries and steps that it rests on
    covered: bool = True  # False if it is not in memory
    confident: bool = True  # False if it is only the best evidence
    notice: str = ""  # why a model's answer was not used


def as_hits(ranked: list[RankedStep]) -> list[Hit]:
    """Return hits in order of rank, except that a passage never stands before one that revises it."""
    hits = list(map(_hit, ranked))
    for old, new in _revised(ranked[:COMPARED]).items():
        at, newer_at = ([hit.ref for hit in hits].index(ref) for ref in (old, new))
        hits[at] = replace(hits[at], superseded_by=new)
        if at < newer_at:
            hits.insert(at, replace(hits.pop(newer_at), score=hits[at].score))
    return hits


def _hit(item: RankedStep) -> Hit:
    passage, when = item.passage, local(item.passage.time).isoformat()
    return Hit(passage.ref, passage.text, round(item.chance, 4), passage.kind, when, why=item.why)


def _revised(ranked: list[RankedStep]) -> dict[str, str]:
    """Map refs to those that revise them. A future date does not show which is the later, so those are apart."""
    now = time.time()
    past, ahead = ([item for item in ranked if (item.passage.time > now) == is_ahead] for is_ahead in (False, True))
    return _revised_among(past) | _revised_among(ahead)


def _revised_among(ranked: list[RankedStep]) -> dict[str, str]:
    revisions = Revisions()
    prose = [item.passage for item in ranked if item.passage.kind in ("user", "agent")]
    for position, passage in enumerate(sorted(prose, key=lambda passage: (passage.time, passage.step))):
        said = list(plain_sentences(passage.text))
        kinds: dict[int, Kind] = dict.fromkeys(range(len(said)), "ask")
        if passage.kind == "agent":
            kinds = {i: statement.kind for i, statement in statements(said)}
        for i, (before, sentence) in enumerate(pairwise(["", *said])):
            if i in kinds:
                revisions.add(Observation(kinds[i], sentence, passage.ref, position, frozenset()), sentence, before)
    return {old.ref: revisions.current(old).ref for old in revisions.successor}
