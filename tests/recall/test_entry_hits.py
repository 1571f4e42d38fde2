"""Entries in recall and in sync."""

import pytest
import toy_models
from histories import agent, user

from clew.library.entry import Citation, Entry
from clew.recall.entries.search import Found, joined
from clew.recall.hits import Hit

REF, FACT = "infra/database/staging.md", "The staging database uses port 5433."
QUERY = "staging database port"


@pytest.fixture
def both(memory):
    memory.add_run([user("Look around."), agent(f"I looked. {FACT}")], id="r")
    memory.remember(FACT, REF, sources=["r:2"])
    return memory


def refs(hits):
    return [hit.ref for hit in hits]


@pytest.mark.parametrize("private", [False, True])
def test_a_library_with_no_runs_is_searched(memory, private):
    memory.remember(FACT, REF, private=private)
    (hit,) = memory.recall(QUERY)
    assert (hit.ref, hit.kind, "5433" in hit.text) == (REF, "entry", True)
    assert memory.recall(QUERY, kind="episode") == []


def test_entries_and_steps_come_together_by_score_and_listing_is_no_use(both, home):
    hits = both.recall(QUERY)
    assert refs(hits)[:2] == [REF, "r:2"]
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert not (home / "usage.jsonl").exists()


def test_filters_choose_between_entries_and_steps(both):
    assert refs(both.recall(QUERY, kind="entry")) == [REF]
    assert refs(both.recall(QUERY, kind="agent")) == ["r:2"]
    assert REF not in refs(both.recall(f"{QUERY} {REF}", run="r"))


def test_dates_go_by_when_an_entry_was_updated(memory, home):
    (home / "library").mkdir(parents=True)
    (home / "library" / "old.md").write_text(f"---\nupdated: 2020-05-05\n---\n{FACT}")
    (home / "library" / "undated.md").write_text("The staging database port is watched.")
    assert refs(memory.recall(QUERY, until="2020-12-31")) == ["old.md"]
    assert memory.recall(QUERY, since="2021-01-01") == []


def test_a_ref_in_the_query_opens_the_entry_once(both):
    both.apply([{"op": "update", "path": REF, "append": "Backups run nightly.", "reason": "more"}])
    hits = both.recall(f"what is in {REF}?")
    assert (hits[0].ref, hits[0].score, "Backups" in hits[0].text, refs(hits).count(REF)) == (REF, 1, True, 1)


def test_an_entry_leads_and_marks_a_step_whose_fact_it_has_changed(both):
    both.remember(FACT.replace("5433", "6000"), REF)
    first, second = both.recall(QUERY, k=2)
    assert (first.ref, second.ref, second.superseded_by) == (REF, "r:2", REF)


@pytest.mark.parametrize(("cited", "score", "first"), [("r:2", 0.7, REF), ("r:2", 0.2, "r:2"), ("r:9", 0.7, "r:2")])
def test_an_entry_leads_the_step_that_it_cites_only_in_a_near_tie(cited, score, first):
    found = Found(Entry(REF, "Staging", FACT, sources=(Citation(cited),)), FACT, score, None)
    assert joined([found], [Hit("r:2", FACT, 0.8, "agent", "")])[0].ref == first


def test_sync_embeds_entries_first_and_counts_them(embedding_memory):
    embedding_memory.add_run([user("Look around.")])
    embedding_memory.remember(FACT, REF)
    assert embedding_memory.sync() == (2, 2)
    assert ["5433" in text for text in toy_models.Encoder.embedded][-2:] == [True, False]


def test_sync_counts_entries_without_an_encoder_and_makes_no_store(memory, home):
    assert (memory.sync(), home.exists()) == ((0, 0), False)
    memory.remember(FACT, REF)
    assert memory.sync() == (1, 0)
