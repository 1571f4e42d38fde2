import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from breaking import cache_files, errand, no_room
from hypothesis import given
from hypothesis import strategies as st

from clew import ClewError, Memory
from clew.store.store import find_store
from clew.upkeep.prune import Stored, ancestors, carry_out, choose, plan, read_age, read_size

NOW = datetime.now(UTC)
RULE = {"role": "user", "content": "No, never use pip here. Always install with uv."}


def dated(messages, days):
    return [{**message, "timestamp": (NOW - timedelta(days)).isoformat()} for message in messages]


def stored(home):
    return sorted(file.stem for file in (home / "runs").glob("*.jsonl"))


def branch(days):
    """It shares its first steps with `billing`."""
    return dated([*errand("billing")[:3], {"role": "assistant", "content": "I give up on the wombat."}], days)


def fork(memory, days):
    id = memory.add_run([*branch(days), *dated([{"role": "user", "content": "Why is that?"}], days)], id="billing")
    assert id != "billing"
    return id


@pytest.fixture
def aged(memory):
    for name, days in (("search", 200), ("billing", 300), ("mail", 10)):
        memory.add_run(dated([*errand(name), RULE], days), id=name, success=True)
    return memory


def test_old_runs_leave_the_disk_and_every_index_by_their_sources_dates(aged, home):
    aged.learn()
    aged.sync()
    with Memory(home) as other:
        assert other.recall("billing", kind="episode")
        sizes = {name: (home / f"runs/{name}.jsonl").stat().st_size for name in stored(home)}
        report = aged.prune(older_than="90d")
        assert [run.id for run in report.runs] == ["billing", "search"] and stored(home) == ["mail"]
        assert (report.done, report.freed, report.left) == (True, sizes["billing"] + sizes["search"], sizes["mail"])
        assert {hit.ref.partition(":")[0] for hit in other.recall("deploy billing service", kind="user")} == {"mail"}
    aged.close()
    indexes = [file for file in cache_files(home) if "library-" not in str(file) and "findings-" not in str(file)]
    assert [file for file in indexes if b"deploy-billing" in file.read_bytes()] == []
    assert [file.name for file in home.glob("cache/findings-*/*")] == ["mail.json"]


def test_entries_and_lessons_keep_their_quotes_and_their_support(aged, home, clew):
    entry = aged.remember("The billing service keeps port 8443.", "infra/ports/billing.md", sources=["billing:1"])
    aged.learn()
    lessons = aged.lessons()
    assert max(lesson.support for lesson in lessons) == 3
    aged.prune(older_than="90d")
    aged.learn(again=True)
    assert aged.lessons() == lessons and "8443" in aged.entry(entry.ref).sources[0].quote
    assert aged.remember("Its owner is Ana.", entry.ref).status == "updated"
    assert [clew(*command)[0] for command in (["tidy"], ["show", entry.ref], ["show", lessons[0].ref])] == [0, 0, 0]


def test_a_size_takes_the_oldest_and_no_more_than_it_must(aged, home):
    total = sum(file.stat().st_size for file in home.glob("runs/*.jsonl"))
    assert not aged.prune(max_size=total).runs
    assert [run.id for run in aged.prune(max_size=total - 1).runs] == ["billing"]


@pytest.mark.fault("filtered-delete")
@pytest.mark.parametrize(
    "limits",
    [{}, *({"older_than": age} for age in ("", "0d", "90", "3m", "-1d", 90, timedelta()))]
    + [{"max_size": size} for size in ("", "0GB", "2", "lots", 0, -5, True)],
)
def test_no_limit_or_a_doubtful_one_deletes_nothing(memory, home, limits):
    with pytest.raises(ClewError, match="nothing was pruned"):
        memory.prune(**limits)
    assert not home.exists()


@pytest.mark.fault("filtered-delete")
def test_a_limit_that_matches_nothing_a_dry_run_and_no_consent_delete_nothing(aged, home, clew):
    assert "Nothing to prune" in clew("prune", "--older-than", "5y", "--yes")[1]
    assert "Nothing was changed" in clew("prune", "--older-than", "90d", "--yes", "--dry-run")[1]
    status, out, err = clew("prune", "--older-than", "90d")
    assert (status, "billing" in out, "add --yes" in err) == (1, True, True)
    assert clew("prune", "--yes")[0] == 1 and len(stored(home)) == 3


def test_the_command_says_what_it_freed(aged, clew):
    assert "Pruned 1 run, which freed" in clew("prune", "--older-than", "250d", "--yes")[1]
    report = json.loads(clew("prune", "--max-size", "1B", "--yes", "--json")[1])
    assert ([run["id"] for run in report["runs"]], report["left"], report["done"]) == (["search", "mail"], 0, True)


def test_on_a_full_disk_the_runs_go_and_the_indexes_follow_later(aged, home):
    aged.sync()
    with no_room():
        assert aged.prune(older_than="90d").freed
    assert stored(home) == ["mail"]
    assert {hit.ref.partition(":")[0] for hit in aged.recall("deploy billing service", kind="user")} == {"mail"}


def test_pruning_makes_no_store(memory, home):
    assert not memory.prune(older_than="1d").runs and not home.exists()


def test_a_run_stays_while_a_kept_fork_inherits_from_it(aged, home):
    id = fork(aged, 5)
    assert aged.prune(older_than="90d").kept == {"billing": "inherited"}
    assert [run.id for run in aged.prune(older_than="1d").runs] == ["mail", id, "billing"]


def test_a_run_that_is_being_written_stays(aged, home):
    aged.run(id="live").compose(errand("live")[:3])
    with find_store().locks.hold("search"):
        assert aged.prune(max_size=1).kept == {"live": "in use", "search": "in use"}
    assert stored(home) == ["live", "search"]


def test_what_was_forked_or_continued_while_the_question_stood_stays(aged, home):
    planned = plan(find_store(), "90d", None)
    fork(aged, 0)
    aged.add_run([*errand("search"), RULE, {"role": "assistant", "content": "Noted."}], id="search")
    report = carry_out(aged.store, aged.views, planned)
    assert (report.runs, report.freed, report.kept) == ((), 0, {"billing": "inherited", "search": "in use"})


def test_what_was_forgotten_stays_forgotten(aged):
    aged.forget("billing")
    assert aged.prune(older_than="90d").kept == {"billing": "forgotten"}


def test_a_file_that_is_no_trace_is_left(aged, home):
    shutil.copy(home / "runs/billing.jsonl", home / "runs/backup.jsonl")
    (home / "runs/notes.jsonl").write_text("{}\n")
    aged.prune(max_size=1)
    assert stored(home) == ["backup", "notes"]


@pytest.mark.parametrize("deleted", [1, 2])
def test_stopped_midway_the_store_is_sound_and_a_second_try_finishes(aged, home, monkeypatch, clew, deleted):
    fork(aged, 250)
    aged.sync()
    unlink = Path.unlink

    def stop(path, **options):
        unlink(path, **options)
        if len(stored(home)) == 4 - deleted:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", stop)
        aged.prune(older_than="90d")
    assert "orphan" not in clew("doctor", "--json")[1] and not aged.recall("wombat")
    assert len(aged.prune(older_than="90d").runs) == 3 - deleted


@given(st.data(), st.none() | st.integers(1, 9), st.none() | st.integers(1, 40))
def test_at_no_moment_has_a_run_lost_an_ancestor(data, days, size):
    runs = {}
    for id in map(str, range(data.draw(st.integers(0, 8)))):
        last, parent = NOW - timedelta(data.draw(st.integers(0, 9))), data.draw(st.sampled_from([None, *runs]))
        runs[id] = Stored(id, last, 10, parent, finished=data.draw(st.booleans()))
    going, kept = choose(list(runs.values()), NOW, days and timedelta(days), size)
    left = set(runs)
    for run in going:
        left.remove(run.id)
        assert all(left.issuperset(ancestors(id, runs)) for id in left)
    assert not size or 10 * len(left) <= size or left == set(kept)
    assert not days or all(id in kept for id in left if NOW - runs[id].last > timedelta(days))


@given(st.text() | st.from_regex(r"[0-9.]{1,18} ?[dwyhkmgibB]{1,3}", fullmatch=True))
def test_any_text_is_a_limit_above_zero_or_is_refused(text):
    for read in (read_age, read_size):
        try:
            assert read(text)
        except ClewError as error:
            assert "nothing was pruned" in str(error)


def test_limits_are_read_as_people_write_them():
    assert [read_age(text).days for text in ("90d", "90 days", "2W", "48h", "1y")] == [90, 90, 14, 2, 365]
    assert [read_size(text) for text in ("2GB", "1.5 mb", "2G", "1KiB")] == [2 * 10**9, 1_500_000, 2 * 10**9, 1024]
