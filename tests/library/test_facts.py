import pytest
from hypothesis import given
from hypothesis import strategies as st

from clew.ledger.supersession import replaces
from clew.library.facts import Fact, FactIndex, difference, facts_of


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Staging uses port 5433.", "Production uses port 5432."),
        ("The staging database uses port 5433.", "The production database uses port 5432."),
        ("Server 1 has 8 GB.", "Server 2 has 8 GB."),
        ("Fixed bug 12 in the parser.", "Fixed bug 13 in the parser."),
        ("Staging uses port 5433.", "Staging uses Postgres 16."),
        ("Staging uses Redis.", "Staging uses Postgres."),
        ("The API calls the worker.", "The worker calls the API."),
        ("Run lint before tests.", "Run lint after tests."),
        ("The limit is 1.5 seconds for hooks.", "The limit is 5.1 seconds for jobs."),
        ("Alert when load > 5.", "Alert when load < 5."),
        ("Copy data from staging to production.", "Copy data to staging from production."),
        ("The price is $50.", "The price is €50."),
        ("Use git branch -d to delete.", "Use git branch -D to delete."),
        ("Alice was the team lead.", "Alice is the team lead."),
        ("Bob thinks the cache is safe to delete.", "The cache is safe to delete."),
        ("The firewall allows port 80.", "The firewall allows port 443."),
        ("My sister lives in Paris.", "Her sister lives in Rome."),
        ("The project uses C++.", "The project uses C#."),
    ],
)
def test_a_sibling_neither_changes_nor_repeats_a_fact(one, other):
    assert not replaces(one, other)
    assert not FactIndex([Fact(one)]).says(Fact(other))


def test_a_rewrite_that_only_reorders_and_reformats_loses_nothing():
    old = "# Ports\n\nStaging uses port 5433 for the main database of the\nbilling service. Backups run nightly."
    new = "- Backups run **nightly**\n- Staging uses port 5433 for the main database of the billing service"
    assert difference(old, new) == ([], [])


@pytest.mark.parametrize(
    "new",
    [
        "Staging uses port 5433.",
        "Staging uses port 5433.\nBackups run nightly.",
        "Staging uses port 5433.\nThe cache is warmed at noon by a cron job on the worker.",
        "Staging uses port 5433.\nBackups run nightly and are kept.",
    ],
)
def test_a_fact_that_is_left_out_or_cut_short_is_dropped(new):
    old = "Staging uses port 5433.\nBackups run nightly and are kept for 30 days."
    assert [fact.text for fact in difference(old, new).dropped] == ["Backups run nightly and are kept for 30 days."]


def test_a_plain_word_that_is_swapped_in_a_rewrite_is_a_change():
    [(old, new)] = difference("The queue is backed by redis.", "The queue is backed by rabbitmq.").changed
    assert ("redis" in old.text, "rabbitmq" in new.text) == (True, True)


@given(st.text(), st.text())
def test_adding_to_a_text_never_loses_a_fact_and_emptying_it_loses_all(text, more):
    assert difference(text, f"{text}\n\n{more}") == ([], [])
    assert set(difference(text, "").dropped) >= set(facts_of(text))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Copy from staging to production.", "Copy to staging from production."),
        ("Run rm -rf ./build first.", "Run rm -rf /build first."),
        ("## Never run these\n\nmake wipe", "make wipe"),
        ("The pin follows.\n4711", "The pin follows."),
        ("## A\nIt is on.\n## Bee\nIt is on.\nIt hums.", "## A\nIt is on.\n## Bee\nIt hums."),
        ("## Web\nThe port is 80.\n## Mail\nThe port is 25.", "## Web\nThe port is 25.\n## Mail\nThe port is 80."),
    ],
)
def test_no_change_of_meaning_passes_for_the_same_text(old, new):
    assert difference(old, new) != ([], [])
