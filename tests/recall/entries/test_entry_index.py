import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import toy_models

from clew.recall.entries.index import QUICK_CHARACTERS
from clew.recall.indexer import embedding
from clew.store.interfaces import Lock
from clew.store.store import find_store

STAGING = "Which port does staging use?"
ENCODER = "toy_models:Encoder"


@pytest.fixture
def notes(write):
    return [
        write("infra/db/staging.md", "Staging uses port 5433.\n\nIt is rebuilt nightly.", title="Test database"),
        write("infra/db/production.md", "Production uses port 5432."),
        write("team/cars/fleet.md", "The automobile is parked in zanzibarite bay."),
    ]


def embed(entries, encoder=toy_models.Encoder):
    """The texts that had to be embedded."""
    encoder.embedded.clear()
    entries.entry_index.sync()
    list(embedding(entries.entry_index.index, encoder()))
    passages, embedded = entries.entry_index.index.coverage(encoder.name)
    assert passages == embedded
    return list(encoder.embedded)


def test_with_no_library_nothing_is_made(home, entries):
    assert entries.search(STAGING) == ([], "absent")
    assert (entries.similar("port"), entries.entry_index.sync(), entries.entry_index.purge()) == ([], True, None)
    assert not home.exists()


def test_searching_records_no_use_and_changes_no_entry(home, notes, entries):
    before = {path: path.read_bytes() for path in (home / "library").rglob("*.md")}
    entries.search(STAGING)
    assert {path: path.read_bytes() for path in (home / "library").rglob("*.md")} == before
    assert not (home / "usage.jsonl").exists()


def test_an_edit_embeds_its_passage_and_a_move_or_a_date_nothing(notes, write, open_search):
    entries = open_search(ENCODER)
    assert len(embed(entries)) == 4
    text = "Staging uses port 6000.\n\nIt is rebuilt nightly."
    write("infra/db/staging.md", text, title="Test database")
    assert embed(entries) == ["Test database: Staging uses port 6000."]
    notes[0].unlink()
    write("other/place/moved.md", text, title="Test database", updated="2026-05-01")
    assert embed(entries) == []
    assert [found.entry.ref for found in entries.search("staging 6000", 1).found] == ["other/place/moved.md"]


def test_a_new_text_does_not_inherit_an_old_vector(notes, write, open_search):
    entries = open_search(ENCODER)
    embed(entries)
    notes[2].unlink()
    entries.search(STAGING)
    write("a/b/c.md", "Invoices go out on Fridays.", title="Billing")
    assert embed(entries) == ["Billing: Invoices go out on Fridays."]


def test_each_encoder_has_its_own_vectors(notes, entries):
    assert embed(entries) == embed(entries, toy_models.OtherEncoder) != []


@pytest.mark.parametrize("part", ["", "main", ".."])
def test_deleting_the_cache_while_running_changes_no_answer(notes, write, entries, cache, part):
    for number in range(5):
        write("infra/db/churn.md", f"The port of service {number} is closed.")
        before = entries.search(STAGING)
    shutil.rmtree((cache / part).resolve())
    assert entries.search(STAGING) == before


@pytest.mark.parametrize("rubbish", [b"", b"rubbish " * 20])
@pytest.mark.parametrize("pattern", ["passages.sqlite", "meta.json", "*.term", "*.idx", "*.fast", "*.codes"])
def test_a_corrupt_index_is_rebuilt(notes, open_search, cache, pattern, rubbish):
    first = open_search(ENCODER)
    embed(first)
    before = first.search(STAGING)
    first.entry_index.index.close()
    corrupt = list(cache.rglob(pattern))
    for path in corrupt:
        path.write_bytes(rubbish)
    assert corrupt
    second = open_search(ENCODER)
    assert second.search(STAGING).verdict == "sure"
    embed(second)
    assert second.search(STAGING) == before


def test_searches_share_one_index_across_threads_and_connections(notes, write, open_search):
    searches = [open_search() for _ in range(3)]

    def add_and_find(number):
        write(f"a/b/n{number}.md", f"Locker k{number} is painted teal.")
        return searches[number % 3].search(f"locker k{number}").found[0].entry.ref

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(add_and_find, range(12))) == [f"a/b/n{number}.md" for number in range(12)]


@pytest.mark.parametrize("lock", [Lock.ENTRIES, Lock.LIBRARY])
def test_a_quick_search_neither_waits_nor_quotes_what_was_edited_away(home, notes, write, open_search, lock):
    entries = open_search(quick=True)
    entries.search(STAGING)
    write("infra/db/staging.md", "Staging uses port 6000.")
    with find_store(home).locks.hold(lock):
        found, verdict = entries.search(STAGING)
    assert verdict == "unsure"
    assert not any("5433" in one.passage for one in found)
    assert entries.search(STAGING).found[0].passage == "Staging uses port 6000."


def test_a_quick_search_indexes_a_little_at_a_time(write, open_search):
    filler = "Nothing happened. " * (QUICK_CHARACTERS // 18)
    notes = [write(f"a/b/{name}.md", filler) for name in "xy"] + [
        write("infra/db/staging.md", "Staging uses port 5433.")
    ]
    entries = open_search(quick=True)
    assert [entries.search(STAGING).verdict for _ in notes] == ["unsure", "unsure", "sure"]


def test_purging_leaves_no_trace_and_keeps_the_other_vectors(notes, open_search, cache):
    entries, other = open_search(ENCODER), open_search(ENCODER)
    embed(entries)
    other.search(STAGING)
    (codes,) = cache.rglob("*.codes")
    vector = codes.read_bytes()[-256:]
    notes[2].unlink()
    entries.entry_index.purge()
    kept = b"".join(path.read_bytes() for path in cache.rglob("*") if path.is_file())
    assert not any(trace in kept for trace in (b"zanzibarit", b"fleet", vector))
    assert embed(entries) == []
    assert other.search(STAGING).verdict == "sure"
