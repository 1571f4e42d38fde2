"""Kills, full disks, corrupt caches and crowds. The scripts that these sample are under benchmarks/."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import breaking
import doors
import pytest

from clew import ClewError, Memory
from clew.library.library import Library
from clew.library.operations import Author
from clew.store.files.runs import read_trace_file
from clew.store.records import Start
from clew.store.step import Step
from clew.store.store import find_store

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
REF = "infra/database/billing.md"
posix = pytest.mark.skipif(sys.platform == "win32", reason="it forks, and sends signals")


def report(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def run(script, *arguments):
    return report(subprocess.run([sys.executable, BENCHMARKS / script, *arguments], capture_output=True, text=True))


def records(home, kind):
    return [
        record for file in home.glob("runs/*.jsonl") for record in read_trace_file(file) if isinstance(record, kind)
    ]


@posix
def test_a_kill_loses_nothing_that_was_acknowledged():
    assert run("kills.py", "--rounds", "4", "--jobs", "recording", "batches")["kills"] == 4


@posix
def test_eight_processes_lose_no_write():
    assert run("crowd.py", "--rounds", "1")["faults"] == []


def test_a_full_or_read_only_disk_is_named_and_the_work_goes_on_after_it(tmp_path):
    command = [sys.executable, BENCHMARKS / "broken_stores.py", "--parts", "jobs", "--sample", "3", "--disk", tmp_path]
    assert report(breaking.on_own_disk(tmp_path, command, capture_output=True, text=True))["jobs"]["refused"]


@pytest.mark.parametrize("door", ["proxy", "hooks"])
def test_an_agent_goes_on_across_a_torn_line_and_is_told(home, door, caplog):
    assert doors.trial(door, home, doors.torn(home), "half a record", lambda: caplog.text) == []


@pytest.mark.parametrize("door", ["adapter", "mcp"])
def test_an_agent_goes_on_across_a_corrupt_cache_and_is_told(home, door, caplog):
    assert doors.trial(door, home, doors.corrupt(home), "is corrupt", lambda: caplog.text) == []


@pytest.mark.parametrize("begun", [False, True], ids=["a new run", "a run under way"])
def test_compose_raises_at_a_full_disk_and_then_makes_up_every_step_once(memory, home, begun):
    history, run = breaking.errand("billing", 2000), memory.run(coach=False, archive=False)
    memory.add_run(breaking.errand("mail"), id="mail")
    if begun:
        run.compose(history[:3])
    with breaking.no_room(200_000), pytest.raises(ClewError, match="the disk is full"):
        run.compose(history)
    run.compose(history)
    steps = [step.text for step in records(home, Step) if not step.ref.startswith("mail:")]
    assert (len(steps), len(records(home, Start)), len(list(home.glob("runs/*.jsonl")))) == (len(history), 2, 2)


def test_a_store_begun_on_a_full_disk_still_hides_its_traces_from_git(memory, home):
    with breaking.no_room(), pytest.raises(ClewError, match="the disk is full"):
        memory.add_run(breaking.errand("mail"))
    memory.add_run(breaking.errand("mail"))
    assert "/runs/" in (home / ".gitignore").read_text()


def test_an_approval_that_is_cut_short_at_its_end_does_not_wait_to_be_approved_again(memory, monkeypatch):
    memory.remember("It listens on port 5433.", REF)
    with closing(Library(find_store())) as library:
        operation = {"op": "update", "path": REF, "append": "Ana looks after it.", "reason": "said"}
        id = library.apply([operation], Author("scout", is_model=True, private=True)).id
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Path, "rename", lambda *_: 1 / 0)
            library.approve(id)
        assert ("Ana" in library.entry(REF).text, library.queue.all()) == (True, [])


def test_a_process_follows_a_catalogue_that_another_has_made_anew(memory, home):
    memory.add_run(breaking.errand("mail"), id="mail")
    for file in home.glob("cache/runs-*.sqlite*"):
        file.unlink()
    with Memory(home) as other:
        other.add_run(breaking.errand("search"), id="search")
        memory.add_run(breaking.errand("billing"), id="billing")
        assert other.recall("billing")[0].ref.startswith("billing:")


@pytest.mark.parametrize(
    ("pattern", "damage"), [("*.codes", "truncated"), ("*.codes", "garbage"), ("*.scales", "garbage")]
)
def test_corrupt_vectors_are_made_again(home, monkeypatch, caplog, pattern, damage):
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:Encoder")
    with Memory(home) as memory:
        memory.add_run([{"role": "user", "content": "I sold my car."}, *breaking.errand("mail")[1:]], id="sale")
        memory.sync()
    breaking.spoil(next(home.rglob(pattern)), damage)
    with Memory(home) as memory:
        assert memory.recall("sold")[0].ref == "sale:1" and "is corrupt" in caplog.text
        memory.sync()
        assert memory.recall("automobile")[0].ref == "sale:1"
