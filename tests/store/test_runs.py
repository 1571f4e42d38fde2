"""The contract of `Runs` and `Catalogue`."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stored import begin, grow, step

from clew.store.interfaces import Among, Conflict, PrunedRun
from clew.store.matching import ends_of
from clew.store.records import FORMAT, NOBODY, OWNER, Finish, ReminderRecord, Sequel, Start
from clew.store.trace import Trace


def test_reading_a_store_that_is_not_there_finds_nothing_and_makes_none(open_store):
    runs = (store := open_store()).runs
    assert (runs.ids(), runs.heads(None), runs.unreadable(), runs.pruned_of("ana")) == ([], [], [], [])
    assert not (runs.exists("r") or runs.head("r") or runs.start("r") or runs.pruned("r"))
    assert (page := runs.read("r")).cursor is None and not page.records and not store.exists()


@pytest.mark.parametrize("id", ["r", "R", "con", "../up", "a b:c", "名前", "x" * 200])
def test_records_come_back_as_they_went_in_under_any_id(store, open_store, id):
    records = [Start(FORMAT, id, "then", user="ana"), step(id, 1, "One.\n "), Finish("now", success=True)]
    written = store.runs.append(id, records, None)
    runs = open_store().runs
    assert (list((page := runs.read(id)).records), page.cursor, page.size) == (records, written.cursor, written.size)
    assert (runs.ids(), runs.start(id), runs.heads(["ana"])) == ([id], records[0], [runs.head(id)])


def test_ids_that_differ_only_in_case_are_two_runs(store):
    begin(store, "run", "small"), begin(store, "RUN", "large")
    assert [store.runs.read(id).records[1].text for id in ("run", "RUN")] == ["small", "large"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(st.lists(st.text(max_size=30), min_size=1, max_size=8), st.integers(1, 400))
def test_pages_of_any_size_give_each_record_once(store, texts, limit):
    store.runs.delete("r")
    store.runs.append(
        "r", records := [Start(FORMAT, "r", ""), *(step("r", n, one) for n, one in enumerate(texts, 1))], None
    )
    read = list((page := store.runs.read("r", None, limit)).records)
    while page.more:
        read += (page := store.runs.read("r", page.cursor, limit)).records
    assert read == records


def test_a_cursor_reads_on_in_another_process_and_the_version_changes(store, open_store):
    cursor, before = begin(store, "r", "one").cursor, store.runs.head("r")
    assert not store.runs.read("r", cursor).records
    grow(open_store(), "r", "two")
    assert [one.text for one in open_store().runs.read("r", str(cursor)).records] == ["two"]
    assert store.runs.holds("r", cursor) and store.runs.head("r").version != before.version


def test_a_writer_that_has_not_read_to_the_end_writes_nothing(store, open_store):
    cursor = begin(store, "r", "one").cursor
    grow(open_store(), "r", "two")
    for stale in (cursor, None):
        with pytest.raises(Conflict):
            store.runs.append("r", [step("r", 2, "mine")], stale)
    assert [one.text for one in store.runs.read("r").records[1:]] == ["one", "two"]


def rewrite(store):
    store.runs.rewrite("r", [Start(FORMAT, "r", "", edition=1), step("r", 1, "A far longer text than there was.")])


def begin_again(store):
    store.runs.delete("r")
    store.runs.append("r", [Start(FORMAT, "r", "later"), step("r", 1, "A far longer text than there was.")], None)


@pytest.mark.parametrize("change", [rewrite, begin_again, lambda store: store.runs.delete("r")])
def test_no_cursor_outlives_what_it_has_read(store, open_store, change):
    cursor = begin(store, "r", "secret").cursor
    change(open_store())
    assert not store.runs.holds("r", cursor) and "secret" not in str(store.runs.read("r"))
    with pytest.raises(Conflict):
        store.runs.read("r", cursor)
    with pytest.raises(Conflict):
        store.runs.append("r", [step("r", 2, "more")], cursor)


def test_every_listing_and_look_up_keeps_to_its_users(store):
    for id, user in (("a", "ana"), ("b", "ben"), ("o", OWNER), ("n", NOBODY)):
        trace = begin(store, id, "The same words.", user=user, conversation="c")
    for users, ids in ((None, "abno"), ([], ""), (["ana"], "a"), ([OWNER, NOBODY], "no"), (["an"], "")):
        among, catalogue = Among(users, "c"), store.catalogue
        heads = [[head.id for head in source.heads(users)] for source in (store.runs, catalogue)]
        ending = [run for run, _ in catalogue.ending_in(ends_of(trace)[:1], among)]
        for found in (*heads, catalogue.latest(among), catalogue.marked(trace.chain, among), ending):
            assert "".join(sorted(found)) == ids


def test_a_pruned_run_leaves_its_user_and_length_until_it_is_deleted(store):
    for steps in (5, 2):
        begin(store, "r", "one", user="ana")
        store.runs.delete("r", PrunedRun("r", "ana", steps))
    assert (store.runs.ids(), store.runs.pruned_of("ben")) == ([], [])
    assert store.runs.pruned_of("ana") == [store.runs.pruned("r")] == [PrunedRun("r", "ana", 5)]
    store.runs.delete("r")
    assert not store.runs.pruned("r")


def test_the_catalogue_lists_the_latest_first_and_tells_other_processes_of_a_write(store, open_store):
    begin(store, "first", "one"), begin(store, "second", "two")
    version = store.catalogue.version()
    assert store.catalogue.version() == version
    grow(open_store(), "first", "three")
    assert store.catalogue.version() != version
    assert (
        [head.id for head in store.catalogue.heads(None)] == store.catalogue.latest(Among(None)) == ["first", "second"]
    )


def test_the_longest_shared_prefix_decides_a_look_up(store):
    begin(store, "short", "one")
    begin(store, "long", "one")
    chain = grow(store, "long", "two").chain
    assert store.catalogue.marked([*chain, "unknown"], Among(None)) == ["long"]
    assert store.catalogue.marked(chain, Among(None, "another conversation")) == []


def test_the_catalogue_makes_up_for_a_writer_that_died_and_follows_deletions(store, open_store):
    begin(store, "gone", "one")
    store.runs.append("unlisted", [Start(FORMAT, "unlisted", ""), step("unlisted", 1, "two")], None)
    store.runs.delete("gone")
    assert open_store().catalogue.latest(Among(None)) == ["unlisted"]


def test_verdicts_are_kept_by_cue_until_their_run_goes(store):
    begin(store, "r", "one")
    with (trace := Trace(store, "r")).writing():
        trace.append(ReminderRecord("r:reminder1", "r:1", 1, "loop", "subject", "Stop.", []))
        trace.append(Sequel("r:reminder1", "r:1", "", "2026-01-02", "heeded"))
        store.catalogue.judged(trace)
    assert store.catalogue.verdicts("loop", "2026") == [("subject", "heeded")]
    assert store.catalogue.verdicts("loop", "2027") == store.catalogue.verdicts("other", "") == []
    store.runs.delete("r")
    store.catalogue.purge()
    assert store.catalogue.verdicts("loop", "") == []
