from contextlib import closing

import pytest

from clew import Memory
from clew.coach.experience import Experience
from clew.store.interfaces import Cache
from clew.store.store import find_store
from clew.store.traces import Traces


@pytest.fixture
def experience(home):
    with closing(Traces(find_store(home))) as traces, closing(Experience(traces.store)) as experience:
        yield experience


def test_a_pitfall_has_its_runs_and_its_fix(stumble, experience):
    stumble(), stumble()
    (pitfall,) = experience.pitfalls("shop")
    assert pitfall.runs == ["r2", "r1"]
    assert (pitfall.fix.text, pitfall.fix.ref) == ("bin/check shop/test_cart.py", "r2:6")
    assert experience.pitfalls("blog") == []


def test_reading_a_little_at_a_time_learns_the_same(stumble, memory, home, experience):
    stumble(), stumble()
    memory.close()
    whole = experience.pitfalls()
    experience.close()
    (home / "cache" / Cache.SLIPS).unlink()
    rounds = next(n for n in range(100) if experience.catch_up(1))
    assert rounds > 10
    assert [set(one.slips) for one in experience.pitfalls()] == [set(one.slips) for one in whole]


@pytest.mark.parametrize("spoil", [lambda file: file.unlink(), lambda file: file.write_bytes(b"rubbish" * 999)])
def test_another_process_learns_again_from_the_traces(start, stumble, memory, home, spoil):
    stumble(), stumble()
    memory.close()
    spoil(home / "cache" / Cache.SLIPS)
    with Memory(home) as other:
        assert "pytest: command not found" in start("Fix the shop.", memory=other).told


def test_a_forgotten_run_leaves_no_word_in_the_cache(start, stumble, memory, home):
    stumble()
    assert start().do("ls shop/").check("pytest shop")
    memory.forget("r1")
    assert not any(b"bin/check" in file.read_bytes() for file in home.glob(f"cache/{Cache.SLIPS}*"))
    assert not start().do("ls shop/").check("pytest shop")


def test_a_deleted_run_is_unlearnt(stumble, memory, home, experience):
    stumble(), stumble(), stumble()
    memory.close()
    (home / "runs" / "r1.jsonl").unlink()
    assert experience.pitfalls()[0].runs == ["r3", "r2"]


def test_forgetting_removes_the_cache_of_an_older_version(stumble, memory, home):
    stumble()
    old = home / "cache" / "experience-1.sqlite"
    old.write_text("bin/check")
    memory.forget("r1")
    assert not old.exists()
