"""Search over everything: the answer with its tier, and the hits with their reasons."""

import time

from clew.answers.answer import TIERS
from clew.answers.asker import QUESTION_LENGTH
from clew.recall.query import checked_filter
from clew.web.page import Page, Query
from clew.web.site import Site

HITS = 20
KINDS = {
    "": "Everything",
    "entry": "Entries",
    "user": "Users' words",
    "pasted": "Pasted text",
    "agent": "Agents' words",
    "call": "Calls",
    "tool": "Results",
}


def search(site: Site, query: Query) -> Page:
    text, found = query["q"].strip(), site.shared.search
    values: dict[str, object] = {"kinds": KINDS, "hits": None, "answer": None}
    if text:
        within = checked_filter(query["run"] or None, query["kind"] or None, None, None)
        began = time.perf_counter()
        hits = found.steps(text, HITS, within, deep=bool(query["deep"]))
        recalled = time.perf_counter()
        values |= {"hits": hits, "recall_ms": 1000 * (recalled - began)}
        values["weightiest"] = max((abs(odds) for hit in hits for _, odds in hit.why), default=1)
        values["by_meaning"] = any(cause == "its meaning" for hit in hits for cause, _ in hit.why)
        if not (query["run"] or query["kind"]) and len(text) <= QUESTION_LENGTH:
            answer = site.shared.asker.ask(text)
            values |= {"answer": answer, "tier": TIERS[answer.tier], "ask_ms": 1000 * (time.perf_counter() - recalled)}
    return Page("search", values)
