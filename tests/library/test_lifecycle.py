import shutil
from datetime import UTC, datetime, timedelta

import pytest
from notes import op

from clew.library.display import browse, open_entry
from clew.library.entry import Entry, standing
from clew.library.library import Library
from clew.library.operations import person
from clew.store.store import find_store
from clew.times import utc_iso

START = datetime(2026, 1, 1, tzinfo=UTC)
REF = "a/b/c.md"


class Clock:
    now = START

    def __call__(self):
        return self.now


@pytest.fixture
def library(home):
    library = Library(find_store(home), Clock())
    library.apply([op("add", REF, text="The walrus sleeps.")], person())
    yield library
    library.close()


def importance(library, ref=REF):
    return library.standing(library.entry(ref)).importance


def test_importance_starts_at_50_gains_3_a_use_and_5_an_update_and_decays_daily(library):
    assert importance(library) == 50
    open_entry(library, REF)
    assert importance(library) == 53
    library.apply([op("update", REF, append="More is known.")], person())
    assert importance(library) == 58
    library.clock.now += timedelta(days=30)
    assert importance(library) == pytest.approx(58 * 0.995**30, abs=0.1)
    assert library.standing(library.entry(REF)).recency == pytest.approx(0.368)


def test_being_listed_or_opened_in_a_loop_does_not_make_an_entry_core(library, memory):
    for _ in range(20):
        browse(library)
        assert memory.recall("walrus")
    assert importance(library) == 50
    for _ in range(20):
        open_entry(library, REF)
    assert importance(library) == 53


def test_uses_follow_a_rename_by_hand(library, home):
    open_entry(library, REF)
    (home / "library" / REF).rename(home / "library/a/b/d.md")
    assert importance(library, "a/b/d.md") == 53


def test_ages_survive_a_clone(library, home, tmp_path):
    library.clock.now += timedelta(days=100)
    shutil.copytree(home / "library", tmp_path / "clone/library", copy_function=shutil.copy)
    clone = Library(find_store(tmp_path / "clone"), library.clock)
    assert clone.standing(clone.entry(REF)) == library.standing(library.entry(REF))
    assert importance(clone) < 35


@pytest.mark.parametrize(
    ("was", "value", "becomes"),
    [
        ("draft", 64, "draft"),
        ("draft", 65, "validated"),
        ("validated", 35, "validated"),
        ("validated", 34, "draft"),
        ("validated", 84, "validated"),
        ("validated", 85, "core"),
        ("core", 60, "core"),
        ("core", 59, "validated"),
    ],
)
def test_maturity_has_hysteresis(was, value, becomes):
    entry = Entry(REF, "", "", updated=utc_iso(START), importance=value, maturity=was)
    assert standing(entry, [], START).maturity == becomes


def test_importance_stops_at_100():
    uses = [START + timedelta(hours=hour) for hour in range(99)]
    assert standing(Entry(REF, "", "", updated=utc_iso(START)), uses, uses[-1]).importance == 100
