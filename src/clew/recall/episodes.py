"""Episodes, made when they are first wanted and cached until their run grows; and which of them bear on a task."""

import math
import os
import tempfile
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from clew.ledger.episode import Episode, episode_of
from clew.recall.query import Filter, rarity
from clew.recall.ranking import rank
from clew.trace.store import Store
from clew.trace.trace import Trace
from clew.words import terms

if TYPE_CHECKING:
    from clew.recall.indexes import Indexes

RUNS_COMPARED = 5
HITS_READ = 20
LEAST_TERMS = 3  # shared; fewer are shared by chance
SAME_GOAL = 0.5  # cosine of two tasks' terms, weighted by rarity
COVERS = 0.7  # share of a short task that one passage of the earlier run holds
SHORT_TASK = 600  # characters
TEMPLATE = 0.98  # the likeness of two tasks above which they are one task, and not two in one template


def load_episode(store: Store, run: str) -> Episode:
    file = store.trace_file(run)
    cached, size = store.cache / "episodes-1" / f"{file.stem}.json", file.stat().st_size
    with suppress(OSError, msgspec.DecodeError):
        known, episode = msgspec.json.decode(cached.read_bytes(), type=tuple[int, Episode])
        if known == size:
            return episode
    trace = Trace(store, run)
    with trace.reading():
        episode = episode_of(trace)
    with suppress(OSError):  # it is only a cache
        cached.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as draft:
            draft.write(msgspec.json.encode((trace.log.offset, episode)))
        os.replace(draft.name, cached)  # noqa: PTH105
    return episode


def related_runs(indexes: "Indexes", task: str, within: Filter) -> list[str]:
    """The runs that had much the same task, or that spoke of all that a short task names; the closest first."""
    query = indexes.read(task)
    if len(query.weights) < LEAST_TERMS:
        return []
    hits = [item.passage for item in rank(query, indexes.match(query, within, None))[:HITS_READ]]
    related = []
    for run in list(dict.fromkeys(passage.run for passage in hits))[:RUNS_COMPARED]:
        own = (passage.text for passage in hits if passage.run == run and passage.kind in ("user", "agent"))
        covered = len(task) < SHORT_TASK and any(query.coverage(text, strict=True) >= COVERS for text in own)
        if covered or _likeness(task, indexes.table.task(run), indexes) >= SAME_GOAL:
            related.append(run)
    return related


def _likeness(task: str, other: str, indexes: "Indexes") -> float:
    """Lines that both have are left out: agents wrap every task in the same long instructions."""
    lines = [{tuple(terms(line)) for line in text.splitlines()} for text in (task, other)]
    whole, own = [{term for line in side for term in line} for side in lines], []
    if len(whole[0] & whole[1]) >= TEMPLATE * len(whole[0] | whole[1]):
        return float(len(whole[0]) >= LEAST_TERMS)
    for side, opposite in (lines, lines[::-1]):
        own.append({term for line in side - opposite for term in line})
    if len(own[0] & own[1]) < LEAST_TERMS:
        return 0
    count = len(indexes.words)
    weight = {term: rarity(indexes.words.holders(term) or 1, count) for term in own[0] | own[1]}
    shared, first, second = (math.fsum(weight[term] for term in group) for group in (own[0] & own[1], *own))
    return shared / math.sqrt(first * second)
