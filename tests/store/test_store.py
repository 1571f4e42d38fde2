import subprocess

import pytest
from histories import TASK, traces

from clew import ClewError, Memory


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("CLEW_HOME")
    (tmp_path / "project/.git").mkdir(parents=True)
    (tmp_path / "project/src").mkdir()
    monkeypatch.chdir(tmp_path / "project/src")
    return tmp_path / "project"


def record():
    with Memory() as memory:
        memory.add_run(TASK, id="r")


def test_a_new_store_goes_to_the_repositorys_root_and_not_to_one_above_it(project):
    (project.parent / ".clew").mkdir()
    record()
    assert "r" in traces(project / ".clew")


def test_the_nearest_store_is_used(project):
    (project / "src/.clew").mkdir()
    record()
    assert "r" in traces(project / "src/.clew")


def test_worktrees_share_their_runs(project, monkeypatch):
    git = ["git", "-C", project, "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["commit", "--allow-empty", "-m", "start"], ["worktree", "add", "../other"]):
        subprocess.run(git + command, check=True, capture_output=True)
    monkeypatch.chdir(project.parent / "other")
    record()
    assert "r" in traces(project / ".clew")


def test_opening_a_store_writes_nothing(home):
    Memory(home).close()
    assert not home.exists()


@pytest.mark.fault("upgrade")
def test_a_newer_store_is_refused(home):
    home.mkdir()
    (home / "clew.toml").write_text("format = 2")
    with pytest.raises(ClewError, match="upgrade Clew"):
        Memory(home)


def test_a_store_that_cannot_be_made_is_named(home):
    home.write_text("a file")
    with pytest.raises(ClewError, match="cannot make a store at"):
        record()


def test_a_trace_that_goes_while_the_runs_are_listed_stops_nothing(home):
    record()
    (home / "runs/gone.jsonl").symlink_to("nowhere")  # it is listed, and then is not there
    with Memory(home) as memory:
        assert memory.add_run(TASK, id="next") == "next"


def test_a_worktree_whose_path_is_not_unicode_has_a_store(project):
    (project / ".git").rmdir()
    (project / ".git").write_bytes(b"gitdir: /caf\xe9/.git/worktrees/one\n")
    record()
    assert "r" in traces(project / ".clew")
