"""No git command reaches what is private, and nothing of Clew's stands in git's way."""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from histories import agent, user
from repositories import commit, git, write

from clew import ClewError, Memory

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
ASKED, KEPT = "Where is the zanzibarite?", "My salary is ninetyonethousand."
OLD_FILES = {
    ".gitignore": "# Private to this machine.\n/cache/\n/local/\n/runs/\n/usage.jsonl\n/workshop/\n",
    "clew.toml": "format = 1\n",
}
ROUGH = ["add -A", "add -f .", "stash -u", "stash --all", "clean -fdX", "clean -fdx", "reset --hard", "checkout main"]


def repository(folder):
    write(folder / "api/app.py", "print()\n")
    git(folder, "init", "-b", "main")
    commit(folder, "2020-01-01T00:00:00Z")
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("CLEW_HOME")
    monkeypatch.chdir(repository(tmp_path / "project"))
    return tmp_path / "project"


def fill(home=None, run="one"):
    with Memory(home) as memory:
        memory.add_run([user(ASKED), agent("In the drawer.")], id=run)
        memory.remember(KEPT, "me/pay/salary.md", private=True)
        memory.recall("zanzibarite salary")


def known(home=None):
    """The runs and entries that hold the private words."""
    with Memory(home) as memory:
        hits = memory.recall("ninetyonethousand")
        for run in ("one", "two", "live"):  # one by one, since a search tells equal steps once
            with suppress(ClewError):
                hits += memory.recall("zanzibarite", run=run)
    return {hit.ref for hit in hits if ASKED in hit.text or KEPT in hit.text}


WHOLE = {"one:1", "me/pay/salary.md"}


def git_has_private_words(folder):
    objects = git(folder, "cat-file", "--batch-all-objects", "--batch")
    return b"zanzibarite" in objects or b"ninetyonethousand" in objects


def lay_old_store(home, run="one"):
    """A store with all its files in its own folder, as the last release laid it out."""
    fill(made := Path(tempfile.mkdtemp(), "made"), run)
    shutil.copytree(made, home, dirs_exist_ok=True)
    shutil.rmtree(made.parent)
    for name, text in OLD_FILES.items():
        write(home / name, text)


@pytest.mark.parametrize("place", [".clew", "api/.clew", "data/my [store]"])
def test_no_git_command_takes_or_deletes_what_is_private(project, place):
    git(project, "checkout", "-b", "feature")
    fill(project / place)
    commit(project, "2020-01-02T00:00:00Z")
    for command in ROUGH * 2:
        git(project, *command.split(), check=command != "add -f .")
    assert known(project / place) == WHOLE and not git_has_private_words(project)


@pytest.mark.parametrize("place", [".", "api"])
def test_a_store_is_still_found_when_git_has_taken_its_folder(project, place, monkeypatch):
    fill(project / place / ".clew")
    git(project, "clean", "-ffdx")
    assert not (project / place / ".clew").exists()
    monkeypatch.chdir(project / "api")
    assert known() == WHOLE
    monkeypatch.setenv("CLEW_HOME", str(project / place / ".clew"))
    assert known() == WHOLE


def test_a_subfolders_store_is_not_the_roots(project):
    fill(project / "api/.clew")
    assert known(project / ".clew") == set()


def test_private_files_open_from_the_stores_folder(project):
    fill()
    assert ASKED in (project / ".clew/runs/one.jsonl").read_text()
    assert KEPT in (project / ".clew/local/me/pay/salary.md").read_text()


def test_a_stash_of_everything_comes_back_though_clew_was_used_meanwhile(project):
    fill()
    git(project, "stash", "--all")
    fill(run="two")
    git(project, "stash", "pop")
    assert known() == WHOLE | {"two:1"}


@pytest.mark.parametrize("earlier", ["nothing", "an old store", "a store from before git init"])
def test_a_branch_with_a_store_can_always_be_checked_out(project, tmp_path, earlier):
    git(project, "checkout", "-b", "feature")
    for name, text in OLD_FILES.items():
        write(project / ".clew" / name, text)
    commit(project, "2020-01-02T00:00:00Z")
    git(project, "checkout", "main")
    if earlier == "an old store":
        lay_old_store(project / ".clew")
    elif earlier == "a store from before git init":
        fill(tmp_path / "bare/.clew")
        (tmp_path / "bare/.clew").rename(project / ".clew")
    fill()
    for branch in ("feature", "main", "feature"):
        git(project, "checkout", branch)
        assert known() == WHOLE


def test_a_teammates_new_store_can_be_pulled(project, tmp_path):
    git(tmp_path, "clone", project, clone := tmp_path / "clone")
    fill(clone / ".clew")
    fill(run="theirs")
    for folder, fact in ((clone, "Web is on 80."), (project, "Releases are cut on Tuesdays.")):
        with Memory(folder / ".clew") as memory:
            memory.remember(fact, "team/notes")
    commit(project, "2020-01-02T00:00:00Z")
    git(clone, "pull")
    assert known(clone / ".clew") == WHOLE


@pytest.mark.parametrize("place", [".clew", "api/.clew"])
def test_a_worktree_can_be_removed_and_leaves_its_runs(project, tmp_path, place):
    git(project, "worktree", "add", other := tmp_path / "other")
    fill(other / place)
    git(project, "worktree", "remove", other)
    assert known(project / place) == WHOLE


def test_a_submodule_has_a_store_that_outlives_its_folder(project, tmp_path):
    local = ["-c", "protocol.file.allow=always", "submodule"]
    git(project, *local, "add", repository(tmp_path / "part"), "part")
    fill(project / "part/.clew")
    git(project, *local, "deinit", "--force", "part")
    git(project, *local, "update", "--init")
    assert (known(project / "part/.clew"), known()) == (WHOLE, set())


def test_a_store_from_before_git_init_is_hidden_at_once_and_moved_while_in_use(tmp_path):
    home = tmp_path / "project/.clew"
    fill(home)
    with Memory(home) as early:
        run = early.run(id="live")
        run.compose([user("Begin.")])
        repository(home.parent)
        git(home.parent, "clean", "-fd")
        assert known(home) == WHOLE
        run.compose([user("Begin."), agent("Yes."), user(ASKED)])
    git(home.parent, "clean", "-fdx")
    assert known(home) == WHOLE | {"live:3"} and not git_has_private_words(home.parent)


def test_a_copy_of_a_project_has_a_memory_of_its_own(project, tmp_path):
    fill()
    fill(shutil.copytree(project, tmp_path / "copy", symlinks=True) / ".clew", "two")
    assert (known(), known(tmp_path / "copy/.clew")) == (WHOLE, WHOLE | {"two:1"})


@pytest.mark.parametrize("change", ["moved", "made a repository"])
def test_a_subfolder_keeps_its_memory(project, change):
    fill((folder := project / "api") / ".clew")
    if change == "moved":
        (project / "services").mkdir()
        git(project, "mv", "api", folder := project / "services/web")
    else:
        git(folder, "init")
    assert known(folder / ".clew") == WHOLE and (folder / ".clew/runs/one.jsonl").exists()


def test_a_store_that_left_its_repository_says_where_its_runs_are_and_goes_on(project, tmp_path, caplog):
    fill(project / "api/.clew")
    fill((project / "api").rename(tmp_path / "api") / ".clew", "two")
    assert "clew.d/api" in caplog.text and "two:1" in known(tmp_path / "api/.clew")


def test_an_old_store_is_moved_from_any_worktree(project, tmp_path):
    lay_old_store(project / ".clew")
    git(project, "worktree", "add", tmp_path / "other")
    assert known(tmp_path / "other/.clew") == WHOLE
    git(project, "clean", "-fdx")
    with Memory() as memory:
        assert memory.undo().results[0].ref == "me/pay/salary.md"


@pytest.mark.parametrize("moved", [(), ("runs",), ("runs", "local", "cache")])
def test_a_move_that_was_cut_short_is_finished(project, moved):
    lay_old_store(project / ".clew")
    (project / ".git/clew").mkdir()
    for name in moved:
        (project / ".clew" / name).rename(project / ".git/clew" / name)
    assert known() == WHOLE
    git(project, "clean", "-fdx")
    assert known() == WHOLE and (project / ".git/clew/journal/main/1.json").exists()


def test_processes_that_open_an_old_store_at_once_all_see_it_whole(project):
    lay_old_store(project / ".clew")
    command = [sys.executable, "-m", "clew", "runs", "--json"]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for _ in range(3)]
    for out, errors in (process.communicate() for process in started):
        assert len(json.loads(out)) == 1 and not errors
    assert (project / ".git/clew/runs/one.jsonl").exists()


def test_two_stores_become_one_and_neither_loses_a_file(project, caplog):
    with Memory() as memory:
        memory.add_run([user("Something else.")], id="two")
        memory.remember("Payday is the first.", "me/pay/salary.md", private=True)
    git(project, "clean", "-fdx")
    lay_old_store(project / ".clew")
    assert known() == {"one:1", "me/pay/salary-2.md"} and "salary-2.md" in caplog.text
    with Memory() as memory:
        assert memory.recall("something else", run="two") and "Payday" in memory.entry("me/pay/salary.md").text


def test_runs_that_a_person_linked_to_another_disk_stay_there(project, tmp_path):
    lay_old_store(project / ".clew")
    (project / ".clew/runs").symlink_to((project / ".clew/runs").rename(tmp_path / "disk"))
    fill(run="two")
    git(project, "clean", "-fdx")
    assert known() == WHOLE | {"two:1"} and (tmp_path / "disk/two.jsonl").exists()


def test_a_link_that_came_with_a_clone_takes_no_trace_elsewhere(project, tmp_path):
    (project / ".clew").mkdir()
    (project / ".clew/runs").symlink_to(project / "api")
    commit(project, "2020-01-02T00:00:00Z")
    fill()
    assert known() == WHOLE and not list((project / "api").glob("*.jsonl"))


def test_committed_traces_are_taken_once_and_never_written_to_again(project, clew):
    git(project, "checkout", "-b", "feature")
    lay_old_store(project / ".clew")
    git(project, "add", "--force", ".clew/runs", ".clew/clew.toml", ".clew/.gitignore")
    git(project, "commit", "--message", "too much")
    with Memory() as memory:
        memory.add_run([user(ASKED), agent("In the drawer."), user("And the key?")], id="one")
    assert git(project, "status", "--short") == b"" and "in-git" in clew("doctor", "--json")[1]
    git(project, "checkout", "main")
    assert known() == WHOLE
    with Memory() as memory:
        memory.forget("one")
    git(project, "checkout", "feature")
    assert known() == {"me/pay/salary.md"}
    git(project, "rm", "-r", "--cached", ".clew/runs")
    assert known() == {"me/pay/salary.md"} and not [
        file for file in project.glob(".clew/runs/*.jsonl") if ASKED in file.read_text()
    ]


def commit_old_store(project, *names):
    lay_old_store(project / ".clew")
    git(project, "add", "--force", *(f".clew/{name}" for name in (*names, *OLD_FILES)))
    git(project, "commit", "--message", "too much")


def holding(folder, words):
    return [file for file in folder.rglob("*") if file.is_file() and words.encode() in file.read_bytes()]


@pytest.mark.parametrize("names", [(), ("runs",)])
def test_in_a_git_hook_no_tracked_file_of_any_worktree_changes(project, tmp_path, monkeypatch, names):
    commit_old_store(project, *names)
    git(project, "worktree", "add", other := tmp_path / "other")
    monkeypatch.setenv("GIT_DIR", str(project / ".git/worktrees/other"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(project / ".git/worktrees/other/index"))
    assert known(other / ".clew") == WHOLE
    assert git(project, "status", "--short") == git(other, "status", "--short") == b""


def test_without_git_nothing_is_moved_and_the_store_is_read_where_it_is(project, monkeypatch, caplog):
    commit_old_store(project, "runs")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert known() == WHOLE and "cannot move" in caplog.text
    assert git(project, "status", "--short") == b"" and known() == WHOLE


@pytest.mark.parametrize("record", ["null", "[1]", '{"runs/one.jsonl": 1}', "{"])
def test_a_spoilt_record_of_committed_files_is_made_anew(project, record):
    commit_old_store(project, "runs")
    known()
    write(project / ".git/clew/taken.json", record)
    assert known() == WHOLE


@pytest.mark.parametrize(("ref", "words"), [("one", ASKED), ("one:1", ASKED), ("me/pay/salary.md", KEPT)])
def test_forgetting_takes_committed_copies_from_every_worktree(project, tmp_path, clew, ref, words):
    commit_old_store(project, "runs", "local", "journal", "cache")
    git(project, "worktree", "add", tmp_path / "other")
    assert "Git's history keeps" in clew("forget", ref, "--yes")[1]
    assert not holding(tmp_path, words) and len(known()) == 1
    git(project, "checkout", ".")
    assert len(known()) == 1


def test_a_committed_trace_that_a_checkout_brought_back_can_be_forgotten_again(project):
    commit_old_store(project, "runs")
    for _ in range(2):
        git(project, "checkout", ".")
        with Memory() as memory:
            assert memory.forget("one").committed and not holding(project, ASKED)


def test_forgetting_a_user_takes_their_committed_and_copied_traces(project, tmp_path):
    with Memory(tmp_path / "made") as memory:
        memory.add_run([user(ASKED), agent("In the drawer.")], id="one", user="ana")
    shutil.copytree(tmp_path / "made/runs", project / ".clew/runs")
    git(project, "add", "--force", ".clew")
    git(project, "commit", "--message", "too much")
    with Memory() as memory:
        shutil.copy(project / ".clew/runs/one.jsonl", project / ".git/clew/runs/one.jsonl.bak")
        memory.forget_user("ana")
    assert not holding(project, ASKED)


def test_the_second_of_two_versions_of_a_trace_is_named_and_forgotten(project, clew):
    fill()
    git(project, "clean", "-fdx")
    lay_old_store(project / ".clew")
    trace = project / ".clew/runs/one.jsonl"
    trace.write_text(trace.read_text().replace("drawer", "attic"))
    assert known() >= WHOLE and "a copy of one.jsonl" in clew("doctor")[1]
    for ref in known() - {"one:1"} | {"one"}:
        clew("forget", ref, "--yes")
    assert not holding(project, ASKED) and not holding(project, KEPT)


def test_doctor_says_how_a_subfolder_that_moved_without_its_links_gets_its_memory_back(project, clew, monkeypatch):
    fill(project / "api/.clew")
    commit(project, "2020-01-02T00:00:00Z")
    assert "left-behind" not in clew("doctor", "--json")[1]
    git(project, "clean", "-fdx")
    git(project, "mv", "api", "web")
    monkeypatch.chdir(project / "web")
    fill(run="two")
    old, new = (project / f".git/clew.d/{name}/.clew" for name in ("api", "web"))
    [found] = [one for one in json.loads(clew("doctor", "--json")[1])["findings"] if one["kind"] == "left-behind"]
    assert found["path"] == str(old) and str(new) in found["mend"]
    shutil.copytree(old, new, ignore=shutil.ignore_patterns("cache"), dirs_exist_ok=True)
    assert known() == WHOLE | {"two:1"}


def sandboxed(folder, *arguments):
    """Run a command to which one folder is read-only."""
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    sandbox = ["unshare", "--mount", "sh", "-c", script, folder]
    if not shutil.which("unshare") or subprocess.run([*sandbox, "true"], capture_output=True).returncode:
        pytest.skip("a read-only folder needs Linux, and the right to mount")
    return subprocess.run([*sandbox, sys.executable, "-m", "clew", *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("read_only", [".git", ".clew"])
def test_an_old_store_that_cannot_be_moved_is_read_where_it_is(project, read_only):
    lay_old_store(project / ".clew")
    assert ASKED in sandboxed(project / read_only, "show", "one:1").stdout
    assert known() == WHOLE


def test_a_store_begun_in_a_sandbox_is_hidden_and_later_moved(project):
    assert sandboxed(project / ".git", "remember", KEPT, "--private", "--path", "me/pay/salary.md").returncode == 0
    git(project, "add", "-A")
    assert known() == {"me/pay/salary.md"} and not git_has_private_words(project)
    assert KEPT in sandboxed(project / ".git", "recall", "salary").stdout
    assert ".git/clew is read-only" in sandboxed(project / ".git", "remember", "More.", "--private").stderr
