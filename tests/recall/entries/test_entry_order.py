import pytest
import toy_models
from hypothesis import given
from hypothesis import strategies as st

from clew.library.entry import read_entry
from clew.recall.entries.index import passages
from clew.recall.entries.verdict import LENGTH
from clew.recall.indexer import embedding

STAGING = "Which port does staging use?"


def refs(findings):
    return [found.entry.ref for found in findings.found]


@pytest.mark.parametrize("fields", [{"title": "Zebra"}, {"summary": "A zebra."}, {"tags": "[zebra]"}])
def test_front_matter_is_searched(write, entries, fields):
    write("a/b/one.md", "It has stripes.", **fields)
    write("a/b/two.md", "It has spots.")
    assert refs(entries.search("zebra with an absent word")) == ["a/b/one.md"]


def test_the_path_is_searched(write, entries):
    write("animals/zebra/one.md", "It has stripes.")
    assert refs(entries.search("zebra")) == ["animals/zebra/one.md"]


def test_blank_overviews_and_merged_entries_are_not_searched(write, entries):
    write("zebra/README.md", "# Zebra\n\n<!-- Say here what belongs in zebra. -->")
    write("zebra/care/README.md", "# Care\n\nHow to look after one.")
    write("zebra/care/old.md", "A zebra eats grass.", relations="{merged-into: [zebra/care/new.md]}")
    assert refs(entries.search("zebra")) == ["zebra/care/README.md"]


def test_an_entry_is_found_by_meaning(write, open_search):
    write("a/b/one.md", "The automobile is red.")
    write("a/b/two.md", "Invoices go out on Fridays.")
    entries = open_search("toy_models:Encoder")
    assert refs(entries.search("car")) == []
    entries.entry_index.sync()
    list(embedding(entries.entry_index.index, toy_models.Encoder()))
    assert refs(entries.search("car"))[0] == "a/b/one.md"


def test_a_long_entry_comes_once_with_a_short_passage(write, entries):
    write("a/b/long.md", "\n\n".join(f"Zebra number {number} grazes by the river all day." for number in range(300)))
    (found,) = entries.search("Where does zebra 217 graze?").found
    assert "number 217" in found.passage
    assert len(found.passage) <= LENGTH


@pytest.mark.parametrize("lesser", [{"importance": 5}, {"archived": "2026-01-01"}])
def test_standing_settles_a_tie_and_buries_nothing(write, entries, lesser):
    write("a/b/a.md", "Zebras graze at dawn by the river.", **lesser)
    write("a/b/b.md", "Zebras graze at dusk by the river.")
    assert refs(entries.search("zebras graze")) == ["a/b/b.md", "a/b/a.md"]
    assert refs(entries.search("zebras graze at dawn")) == ["a/b/a.md", "a/b/b.md"]


def test_a_link_with_the_best_hit_settles_a_tie(write, entries):
    write("a/b/best.md", "Zebras graze by the river.", related="[a/b/y.md]")
    write("a/b/x.md", "Zebras sleep standing.")
    write("a/b/y.md", "Zebras run quickly.")
    assert refs(entries.search("zebras graze river")) == ["a/b/best.md", "a/b/y.md", "a/b/x.md"]


def test_an_entry_yields_to_the_one_that_supersedes_it(write, entries):
    write("a/b/old.md", "Deploys go through Jenkins.")
    write("a/b/new.md", "Deploys go through a pipeline in Buildkite, on each merge.", relations="{supersedes: [old]}")
    found = entries.search("What do deploys go through?").found
    assert [(one.entry.ref, one.superseded_by) for one in found] == [("a/b/new.md", None), ("a/b/old.md", "a/b/new.md")]
    assert found[0].score > found[1].score


def test_the_newer_of_two_values_leads(write, entries):
    write("a/b/a.md", "Staging uses port 5432.", updated="2026-01-01", importance=100, maturity="core")
    write("a/c/b.md", "Staging uses port 5433.", updated="2026-01-02", importance=1)
    found, verdict = entries.search(STAGING)
    assert [(one.entry.ref, one.superseded_by) for one in found] == [("a/c/b.md", None), ("a/b/a.md", "a/c/b.md")]
    assert verdict == "sure"


def test_two_values_of_one_age_are_unsure(write, entries):
    write("a/b/a.md", "Staging uses port 5432.")
    write("a/b/b.md", "Staging uses port 5433.")
    found, verdict = entries.search(STAGING)
    assert ([one.superseded_by for one in found], verdict) == ([None, None], "unsure")


def test_the_same_words_under_other_titles_do_not_supersede(write, entries):
    write("a/b/a.md", "The timeout is 30 seconds.", title="Search", updated="2026-01-01")
    write("a/b/b.md", "The timeout is 10 seconds.", title="Billing", updated="2026-02-01")
    for question in ("What is the search timeout?", "What is the timeout?"):
        assert [one.superseded_by for one in entries.search(question).found] == [None, None]


def test_similar_entries_come_with_their_likeness(write, entries):
    write("a/b/same.md", "Staging uses port 5433.")
    write("a/b/near.md", "Production uses port 5432.")
    write("a/b/far.md", "Invoices go out on Fridays.")
    (same, whole), (near, part) = entries.similar("Staging uses port 5433.")
    assert (same.ref, near.ref, whole) == ("a/b/same.md", "a/b/near.md", 1)
    assert 0 < part < 0.5


@given(
    st.lists(
        st.sampled_from(["# ", "## ", "- ", "1. ", "| ", "```", "\n", "\n\n", "  ", ":", ". ", "**", "w", "x" * 90])
    )
)
def test_any_markup_is_cut_to_its_end_into_short_passages(parts):
    text = "".join(parts) + "\n\nlast words"
    cut = passages(read_entry("a/b/c.md", text.encode(), private=False))
    assert any("last words" in passage.text for passage in cut)
    assert all(len(passage.text) <= LENGTH for passage in cut)
