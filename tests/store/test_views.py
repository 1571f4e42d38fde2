"""What the follower promises a view, on any back end."""

import pytest
from stored import begin, grow, step

from clew.store.interfaces import Lock
from clew.store.records import FORMAT, Start
from clew.store.step import Step
from clew.store.views import Follower


class Texts:
    def __init__(self):
        self.held, self.marks, self.users, self.fed = {}, {}, {}, []

    def bookmarks(self):
        return self.marks

    def apply(self, updates):
        for update in updates:
            self.fed.append(update.run)
            if update.restarted or update.bookmark is None:
                del self.held[update.run], self.marks[update.run]
            if update.bookmark:
                self.marks[update.run], self.users[update.run] = update.bookmark, update.user
                self.held.setdefault(update.run, []).extend(one.text for one in update.records if isinstance(one, Step))


@pytest.fixture
def view():
    return Texts()


@pytest.fixture(params=[False, True], ids=["by the catalogue", "exact"])
def follower(request, store, view):
    begin(store, "a", "one", user="ana"), begin(store, "b", "two", user="ben")
    return Follower(store, view, Lock.SLIPS, exact=request.param)


def test_each_record_is_fed_once_with_its_user(follower, view, store, open_store):
    assert follower.catch_up() and follower.catch_up() and sorted(view.fed) == ["a", "b"]
    grow(open_store(), "a", "three")
    assert Follower(open_store(), view).catch_up() and follower.catch_up()
    assert (view.held, view.users) == ({"a": ["one", "three"], "b": ["two"]}, {"a": "ana", "b": "ben"})
    assert view.fed[2:] == ["a"]


def test_a_budget_takes_the_latest_run_first_and_several_calls_finish(store, view):
    begin(store, "old", "one"), begin(store, "new", "two"), grow(store, "new", "three")
    follower = Follower(store, view)
    assert not follower.catch_up(1) and view.fed == ["new"]
    assert any(follower.catch_up(1) for _ in range(10))
    assert view.held == {"new": ["two", "three"], "old": ["one"]}


def test_runs_that_were_passed_over_come_later(follower, view):
    assert follower.catch_up(only=["a"]) and follower.catch_up(but=["b"]) and list(view.held) == ["a"]
    assert follower.catch_up() and list(view.held) == ["a", "b"]


def test_a_request_does_not_wait_for_another_writer(follower, view, open_store):
    with open_store().locks.hold(Lock.SLIPS):
        assert not follower.catch_up(wait=False) and not view.fed
    assert follower.catch_up(wait=False)


@pytest.mark.parametrize("is_listed", [False, True], ids=["before the catalogue knows", "after"])
def test_what_runs_have_lost_leaves_the_view(follower, view, store, is_listed):
    follower.catch_up()
    store.runs.rewrite("a", [Start(FORMAT, "a", "", edition=1), step("a", 1, "eno")])
    store.runs.delete("b")
    if is_listed:
        store.catalogue.sync()
    follower.catch_up() if is_listed else follower.drop_lost()
    assert view.held == {"a": ["eno"]}
