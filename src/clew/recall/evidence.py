"""What memory holds on a question: entries, and the steps that plainly speak to it."""

import re
from typing import TYPE_CHECKING, NamedTuple

from clew.library.entry import Entry
from clew.recall.entries.search import joined
from clew.recall.entries.verdict import Verdict, names_a_sibling
from clew.recall.hits import DIRECT, ENTRY, NOT_IN_MEMORY, Answer, Hit, as_hits
from clew.recall.passages import Passage
from clew.recall.query import Filter, Query
from clew.recall.ranking import Ranked, rank
from clew.recall.search import Search
from clew.words import sentences, terms

if TYPE_CHECKING:
    from clew.recall.indexes import Indexes


ENTRIES = 10
STEPS_READ, STEPS = 20, 3
STATED = 0.5  # of a question's weight, that a step must state; below it, `benchmarks/ask_runs.py` finds chance matches
NEAR_BEST = 0.5  # of the best score of its kind, that a further hit needs to be offered as evidence
OFFERED = 3  # passages, where no model sifts them
# A question leans on these words, and its answer may not: "uses port 80", "listens on port 80". The library's longer
# list lets in twice as many chance matches here.
_LIGHT = frozenset(terms("use need get make take go run happen call mean say tell know remember many much long"))
_QUESTION = re.compile(r"[?？]\W*$")


class Evidence(NamedTuple):
    verdict: Verdict
    hits: list[Hit]  # best first
    entries: dict[str, Entry]  # of the hits, by ref

    def version(self, hit: Hit) -> str:
        """Differs once the hit says something else."""
        return f"{self.entries[hit.ref].version if hit.kind == ENTRY else ''} {hit.superseded_by or ''}"


def gather(search: Search, question: str) -> Evidence:
    """The runs are searched only if the library is not sure."""
    found, verdict = search.shelf.entries.search(question, ENTRIES) if search.shelf.exists() else ([], "absent")
    steps = _stating(search, question) if verdict != "sure" and search.has_runs() else []
    if verdict == "absent":
        found, verdict = [], "unsure" if steps else "absent"
    hits = joined(found, steps)
    if verdict == "sure":
        hits.sort(key=lambda hit: hit.ref != found[0].entry.ref)
    return Evidence(verdict, hits, {item.entry.ref: item.entry for item in found})


def without_model(evidence: Evidence) -> Answer:
    if evidence.verdict == "absent":
        return Answer(NOT_IN_MEMORY, DIRECT, covered=False)
    if evidence.verdict == "sure":
        return Answer(evidence.hits[0].text, DIRECT, (evidence.hits[0].ref,))
    hits = leading(evidence.hits, OFFERED)
    text = hits[0].text if len(hits) == 1 else "\n\n".join(f"[{hit.ref}] {hit.text}" for hit in hits)
    return Answer(text, DIRECT, tuple(hit.ref for hit in hits), confident=False)


def leading(hits: list[Hit], count: int, near: float = NEAR_BEST) -> list[Hit]:
    """The first hits that still hold, always with the best entry and the best step, whose scores are not alike."""
    current = [hit for hit in hits if not hit.superseded_by] or hits
    best = {hit.kind == ENTRY: hit for hit in reversed(current)}
    others = [hit for hit in current if hit not in best.values() and hit.score >= near * best[hit.kind == ENTRY].score]
    chosen = [*best.values(), *others][:count]
    return [hit for hit in current if hit in chosen]


def _stating(search: Search, question: str) -> list[Hit]:
    """By words alone: a step counts only if it holds most of the question's."""
    if not (within := Filter().seen_by(search.scope)):
        return []

    def work(indexes: "Indexes") -> list[Ranked]:
        query = indexes.read(" ".join(word for word in question.split() if not _is_light(word)), within)
        if query.coverage(query.text, strict=True) < STATED:  # no run has so much as the words
            return []
        matches = indexes.match(query, within)
        asked = {one.place: one.text for one, _ in matches.words if one.kind == "user" and _QUESTION.search(one.text)}
        return [
            item
            for item in rank(query, matches)[:STEPS_READ]
            if _states(item.passage, asked.get((item.passage.run, item.passage.step - 1), ""), query, question)
        ]

    search.archive.catch_up()
    ranked = [item for item in search.archive.use(work) if search.is_seen(item.passage.ref)]
    return as_hits(ranked)[:STEPS]


def _states(passage: Passage, asked: str, query: Query, question: str) -> bool:
    """A reply holds the words of what the user asked just before it. A call that asks the same says nothing."""
    if passage.kind == "system" or (passage.kind == "call" and question.casefold() in passage.text.casefold()):
        return False
    stated = [sentence for sentence in sentences(passage.text) if not _QUESTION.search(sentence)]
    text = " ".join([asked if passage.kind == "agent" else "", *stated])
    held, share = set(terms(text)), query.coverage(text, strict=True)
    enough = share >= (STATED if len(query.weights.keys() & held) > 1 else 1)
    return bool(stated) and enough and not names_a_sibling(set(terms(question)), held)


def _is_light(word: str) -> bool:
    return bool(found := terms(word)) and _LIGHT.issuperset(found)
