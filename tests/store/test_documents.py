"""The contract of `Documents` and `Locks`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from clew.store.interfaces import Cache, Lock, Space

spaces = pytest.mark.parametrize("space", [Space.CALLS, f"{Space.JOURNAL}/main", Space.USAGE, Cache.EPISODES])


@spaces
def test_a_document_is_put_replaced_renamed_and_deleted(open_store, space):
    documents, other = (store := open_store()).documents, open_store().documents
    documents.put(space, "a.json", None)
    assert (documents.get(space, "a.json"), documents.version(space, "a.json"), store.exists()) == (None, None, False)
    documents.put(space, "a.json", b"")
    version = other.version(space, "a.json")
    assert other.get(space, "a.json") == b"" and version == documents.version(space, "a.json")
    documents.put(space, "a.json", b"\0\xff")
    assert other.version(space, "a.json") not in (None, version)
    documents.rename(space, "a.json", "b.json")
    assert (other.get(space, "a.json"), other.get(space, "b.json")) == (None, b"\0\xff")
    documents.put(space, "b.json", None)
    assert other.get(space, "b.json") is None


def test_keys_are_those_of_one_space_with_its_checkouts(store):
    for space in (f"{Space.JOURNAL}/main", f"{Space.JOURNAL}/linked", f"{Space.REVIEW}/main"):
        store.documents.put(space, "1.json", b"{}")
    assert store.documents.keys(f"{Space.JOURNAL}/main") == ["1.json"]
    assert sorted(store.documents.keys(Space.JOURNAL)) == ["linked/1.json", "main/1.json"]
    assert store.documents.keys(Space.CALLS) == [] and "1.json" in store.documents.place(Space.JOURNAL, "main/1.json")


@spaces
def test_a_log_gives_each_line_once_and_starts_over_when_it_is_replaced(store, open_store, space):
    documents, other = store.documents, open_store().documents
    assert documents.lines(space, "log") == ([], None, False)
    other.append(space, "log", b"one"), other.append(space, "log", b"two\n")
    assert (read := documents.lines(space, "log")).lines == [b"one", b"two"]
    assert documents.lines(space, "log", read.cursor) == ([], read.cursor, False)
    other.append(space, "log", b"three")
    assert (read := documents.lines(space, "log", read.cursor)).lines == [b"three"] and not read.restarted
    other.put(space, "log", b"a line that is longer than all of those\n")
    assert (read := documents.lines(space, "log", read.cursor)).restarted and len(read.lines) == 1
    other.put(space, "log", None)
    assert documents.lines(space, "log", read.cursor) == ([], None, True)


def test_half_a_line_is_not_read_and_does_not_swallow_the_next(store):
    store.documents.put(Space.CALLS, "log", b"one\ntw")
    assert store.documents.lines(Space.CALLS, "log").lines == [b"one"]
    store.documents.append(Space.CALLS, "log", b"three")
    assert store.documents.lines(Space.CALLS, "log").lines[-1] == b"three"


def test_writers_at_once_leave_one_whole_value(store):
    values = [bytes([number]) * 50_000 for number in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda value: store.documents.put(Cache.ANSWERS, "a", value), values))
    assert store.documents.get(Cache.ANSWERS, "a") in values and store.documents.keys(Cache.ANSWERS) == ["a"]


def test_every_cache_that_is_not_kept_is_dropped_and_nothing_else(store):
    kept = [Cache.MARKS, f"{Cache.LISTING}/main"]
    dropped = [Cache.EPISODES, Cache.ANSWERS, f"{Cache.LISTING}/linked"]
    for space in (*kept, *dropped, Space.CALLS):
        store.documents.put(space, "a", b"words")
    store.documents.drop_caches(kept)
    store.documents.drop_drafts()
    assert [space for space in (*kept, *dropped, Space.CALLS) if store.documents.get(space, "a")] == [
        *kept,
        Space.CALLS,
    ]


@pytest.mark.parametrize("name", [Lock.LIBRARY, "A run's id"])
def test_a_lock_has_one_holder_until_its_block_ends_in_any_way(store, open_store, name):
    other = open_store().locks
    with pytest.raises(ZeroDivisionError), store.locks.hold(name):
        with pytest.raises(TimeoutError), other.hold(name, 0):
            pass
        with other.hold(Lock.CALLS, 0):
            assert other.is_held(name)
        raise ZeroDivisionError
    assert not other.is_held(name)
    store.locks.discard(name)
    with other.hold(name, 0):
        assert store.locks.is_held(name)


def test_threads_take_turns_at_a_lock(store):
    def count(_):
        with store.locks.hold(Lock.CALLS):
            store.documents.put(Space.CALLS, "count", (store.documents.get(Space.CALLS, "count") or b"") + b".")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(20)))
    assert store.documents.get(Space.CALLS, "count") == b"." * 20


def test_a_store_keeps_its_id(store, open_store):
    assert store.id == open_store().id
