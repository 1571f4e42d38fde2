"""A project that is renamed while Clew has its store open."""

import pytest
from histories import agent, steps, user
from repositories import git

from clew import ClewError, Memory

BEGUN = [user("Count the crates."), agent("Twelve.")]
USES = {
    "compose": lambda memory, run: run.compose([*BEGUN, user("And the barrels?")]),
    "finish": lambda memory, run: run.finish(True),
    "add_run": lambda memory, run: memory.add_run([user("Another task.")]),
    "remember": lambda memory, run: memory.remember("Crates hold six."),
    "entry": lambda memory, run: memory.entry("depot/stock/crates.md"),
    "recall": lambda memory, run: memory.recall("crates"),
    "episodes": lambda memory, run: memory.recall("crates", kind="episode"),
    "ask": lambda memory, run: memory.ask("How many crates?"),
}


@pytest.fixture(params=["folder", "repository"])
def project(request, tmp_path):
    (folder := tmp_path / "project").mkdir()
    if request.param == "repository":
        git(folder, "init")
    return folder


def test_nothing_brings_the_old_folder_back_or_fails_in_silence(project, tmp_path):
    with Memory(project / ".clew") as memory:
        (run := memory.run(id="count")).compose(BEGUN)
        memory.remember("Crates are counted daily.", "depot/stock/crates.md")
        moved = project.rename(tmp_path / "renamed")
        for use in USES.values():
            with pytest.raises(ClewError, match="was moved"):
                use(memory, run)
    assert not project.exists()
    with Memory(moved / ".clew") as memory:
        USES["compose"](memory, run := memory.run())
    assert run.id == "count" and len(steps(moved / ".clew", "count")) == 3


def test_a_new_project_at_the_old_path_gets_nothing_and_the_old_one_may_come_back(project, tmp_path):
    with Memory(project / ".clew") as memory:
        (run := memory.run(id="count")).compose(BEGUN)
        moved = project.rename(tmp_path / "renamed")
        project.mkdir()
        with pytest.raises(ClewError, match="was moved"):
            USES["compose"](memory, run)
        project.rmdir()
        moved.rename(project)
        USES["compose"](memory, run)
    assert len(steps(project / ".clew", "count")) == 3


def test_a_store_that_is_itself_moved_is_missed_aloud(memory, home, tmp_path, caplog):
    (run := memory.run(id="count")).compose(BEGUN)
    home.rename(tmp_path / "elsewhere")
    USES["compose"](memory, run)
    assert "was moved or deleted" in caplog.text
