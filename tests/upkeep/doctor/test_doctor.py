import json
import os
import shutil
import subprocess
import sys

import pytest
from breaking import cache_files, errand, on_own_disk, spoil, tear
from taught import teach

from clew import Memory
from clew.library.doses import Calibration, keep, wordings
from clew.store.interfaces import Lock
from clew.store.store import find_store
from clew.upkeep.doctor import examine

posix = pytest.mark.skipif(sys.platform == "win32", reason="modes and scripts are POSIX's")
KEY = "ghp_" + "a1B2c3D4e5F6" * 3


def test_a_healthy_store_gets_a_short_report(store, doctor, clew):
    assert doctor() == {}
    status, out, _ = clew("doctor")
    assert (status, out.splitlines()[-1]) == (0, "No faults.") and len(out.splitlines()) <= 10


def test_a_store_in_use_is_healthy(store, doctor):
    with Memory(store) as memory:
        memory.add_run(errand("queue"))
        memory.sync()
        assert doctor() == {}


def test_no_store_is_no_fault_and_none_is_made(home, doctor, clew):
    assert doctor() == {} and clew("doctor", "--fix")[0] == 0 and not home.exists()


def test_a_file_in_the_stores_place_is_named(home, doctor):
    home.write_text("")
    assert list(doctor()) == ["no-folder"]


def test_a_full_and_a_read_only_disk_are_told_apart(tmp_path, furnished):
    script = """if True:
        import shutil, sys, breaking
        from clew import Memory
        from clew.upkeep.doctor import examine
        from clew.store.store import locate_store

        def show():
            print(*(f"{one.level}:{one.kind}" for one in examine(store, views).findings if one.level != "ok"))

        store = locate_store(shutil.copytree(sys.argv[1], f"{sys.argv[2]}/store"))
        views = Memory(store).views
        show()
        for state in (breaking.full, breaking.read_only):
            with state(sys.argv[2]):
                show()
        (store.cache / "recall-0").mkdir()
        with breaking.full(sys.argv[2]):
            print(len(examine(store, views, fix=True).fixed), "cleared")
    """
    disk, paths = tmp_path / "disk", {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = on_own_disk(
        disk, [sys.executable, "-c", script, furnished, disk], capture_output=True, env=os.environ | paths
    )
    expected = ["warning:disk-nearly-full", "fault:disk-full", "warning:disk-nearly-full fault:read-only"]
    assert done.stdout.decode().splitlines() == [*expected, "1 cleared"], done.stderr


def test_a_file_that_another_user_owns_is_named(store, doctor, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: "mail.jsonl" not in str(path))  # modes do not bind root
    assert "mail.jsonl: you may not write" in doctor()["read-only"]


def test_a_torn_line_is_a_warning_until_the_run_goes_on(store, doctor):
    tear(store / "runs/mail.jsonl")
    assert doctor()["torn-line"].startswith("warning")
    with Memory(store) as memory:
        memory.add_run([*errand("mail"), {"role": "user", "content": "Thanks."}], id="mail")
    assert doctor() == {}


def test_a_broken_line_is_a_fault_with_its_number(store, doctor):
    lines = (file := store / "runs/mail.jsonl").read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join([*lines[:2], b"\xff{oops\n", *lines[2:]]))
    assert "mail.jsonl: line 3 is broken" in doctor()["broken-line"]


def test_a_fork_whose_parent_was_deleted_is_named(store, doctor):
    with Memory(store) as memory:
        others = [{"role": "assistant", "content": "I give up."}, {"role": "user", "content": "Why?"}]
        memory.add_run(errand("mail")[:3] + others, id="mail")
    (store / "runs/mail.jsonl").unlink()
    assert "a fork of mail" in doctor()["orphan"]


@pytest.mark.parametrize("damage", ["emptied", "truncated"])
def test_each_corrupt_index_is_found_and_fix_rebuilds_them(store, doctor, clew, damage):
    with Memory(store) as memory:
        before = memory.recall("billing port")
    spoilt = [file for file in cache_files(store) if file.suffix in (".sqlite", ".json") and file.name[0] != "."]
    for file in spoilt:
        spoil(file, damage)
    assert "--fix" in doctor()["corrupt-cache"]
    status, out, _ = clew("doctor", "--fix", "--json")
    assert (status, len(json.loads(out)["fixed"]), doctor()) == (0, len(spoilt), {})
    with Memory(store) as memory:
        assert memory.recall("billing port") == before


def test_an_outdated_cache_is_a_warning_and_fix_removes_it_alone(store, doctor, clew):
    (store / "cache/recall-0").mkdir()
    tear(store / "runs/mail.jsonl")
    assert doctor()["outdated-cache"].startswith("warning")
    clew("doctor", "--fix")
    assert list(doctor()) == ["torn-line"]


def test_a_batch_that_was_cut_short_is_found_and_its_fix_works(store, doctor, clew):
    (store / "journal/main/2.json").rename(store / "journal/main/open.json")
    assert "`clew tree`" in doctor()["batch-cut-short"]
    clew("tree")
    assert "batch-cut-short" not in doctor()


def test_a_forget_that_was_cut_short_is_found_and_its_fix_works(store, doctor, clew, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: os.stat(store / "gone"))  # noqa: PTH116 - as a trace is rewritten
        assert clew("forget", "mail:1", "--yes")[0] == 1
    assert "`clew forget mail:1`" in doctor()["forget-cut-short"]
    clew("forget", "mail:1", "--yes")
    assert doctor() == {}


@pytest.mark.parametrize(("name", "level"), [("mail", "fault"), (Lock.STEPS, "warning")])
def test_a_lock_that_stays_held_is_a_fault_unless_its_job_is_long(store, doctor, name, level):
    with find_store().locks.hold(name):
        [held] = (one for one in examine(find_store(), [], watch=0).findings if one.kind == "lock-held")
    assert held.level == level and (f"process {os.getpid()} " in held.text or sys.platform != "linux")
    assert doctor() == {}


@pytest.mark.parametrize(
    ("file", "text", "kind"),
    [
        ("clew.toml", "format = 2", "newer-format"),
        ("doses.toml", "format = 2", "newer-format"),
        ("runs/later.jsonl", '{"type": "opening", "format": 2}\n', "newer-format"),
        ("clew.toml", "coach = [", "settings"),
        ("clew.toml", "coach = 'often'", "settings"),
        ("doses.toml", "[[calibration]]\nmodel = 3", "doses"),
        ("library/a/b.md", "---\ntitle: [\n---\nText.", "entry"),
        ("library/lessons/a/b.md", "---\nclew_lesson: {kind: hunch}\n---\nText.", "lesson"),
        ("library/harnesses/a.md", "---\nclew_harness: x\n---\nText.", "harness"),
        ("review/main/r123456.json", "{", "review"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(store, doctor, file, text, kind):
    (store / file).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    (store / file).write_text(text)
    assert str(store / file) in doctor()[kind]


def test_a_newer_stores_caches_are_not_judged_or_touched(store, clew):
    (store / "clew.toml").write_text("format = 2")
    (store / "cache/recall-9").mkdir()
    assert clew("doctor", "--fix")[0] == 1 and (store / "cache/recall-9").exists()


def test_a_bad_variable_is_named(store, doctor, monkeypatch):
    monkeypatch.setenv("CLEW_RESIDENT", "perhaps")
    assert "$CLEW_RESIDENT" in doctor()["settings"]


def test_a_calibration_goes_stale_when_the_lessons_change(store, doctor):
    with Memory(store) as memory:
        active = [lesson for lesson in memory.lessons() if lesson.status == "active"]
    keep(find_store(), Calibration(model="small", spec="orders", dose="full", lessons=wordings(active)))
    assert doctor() == {}
    teach(store, "pin", "installing", "Pin the version.")
    assert "since small was calibrated on orders" in doctor()["stale-calibration"]


def test_a_secret_is_placed_but_not_shown_and_only_where_it_is_shared(store, doctor, clew):
    (find_store().private_folder("local") / "note.md").write_text(KEY)
    assert doctor() == {}
    (store / "library/note.md").write_text(f"# Note\n\nUse {KEY}.", encoding="utf-16")
    assert "note.md: line 3" in doctor()["secret"] and KEY not in clew("doctor")[1]


def test_private_files_that_git_sees_are_faults(store, doctor):
    def git(*arguments):
        subprocess.run(["git", *arguments], cwd=store.parent, check=True, capture_output=True)

    git("init")
    git("add", store)
    assert doctor() == {}
    git("add", "--force", store / "runs")
    assert "git rm -r --cached runs" in doctor()["in-git"]
    git("rm", "-r", "--cached", store / "runs")
    (store / ".gitignore").write_text("/cache/\n/usage.jsonl\n")
    assert "add the line /runs" in doctor()["in-git"]


@posix
def test_a_private_folder_that_others_can_read_is_named(store, doctor):
    store.chmod(0o755)
    (store / "runs").chmod(0o755)
    assert "runs" in doctor()["open-to-others"]


def test_a_missing_model_is_a_warning_and_is_not_fetched(store, doctor, monkeypatch):
    monkeypatch.delenv("CLEW_ENCODER")
    assert doctor()["no-encoder"].startswith("warning")


def test_missing_vectors_are_counted_until_a_sync(store, doctor, clew, monkeypatch):
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:Encoder")
    assert "have no vector" in doctor()["no-vectors"]
    clew("sync")
    assert doctor() == {}
    for damage in ("garbled", "emptied"):
        spoil(next(store.glob("cache/recall-*/*/*.codes")), damage)
        assert "vectors" in doctor()["corrupt-cache"]


@posix
@pytest.mark.parametrize("scope", [[], ["--user"]])
@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini"])
def test_an_install_whose_clew_has_gone_is_a_fault(doctor, clew, tmp_path, monkeypatch, agent, scope):
    (bin := tmp_path / "old env").mkdir()
    (tmp_path / "python").touch()
    (bin / "clew").write_text(f"#!{tmp_path / 'python'}\n")
    (bin / "clew").chmod(0o755)
    monkeypatch.setattr(sys, "argv", [str(bin / "clew")])
    clew("install", agent, *scope, "--yes")
    assert doctor() == {}
    (tmp_path / "python").unlink()
    assert "whose Python has gone" in doctor()["install-gone"]
    shutil.rmtree(bin)
    out = clew("doctor")[1]
    assert f"its hooks start {bin}/clew, which has gone" in out and f"its MCP server is {bin}/clew" in out
    assert f"`{' '.join(['clew install', agent, *scope])}`" in out
    clew("install", agent, *scope, "--yes")
    assert doctor() == {}


def test_a_word_index_that_is_garbled_in_the_middle_is_found_and_fixed(store, doctor, clew):
    file = next(store.glob("cache/recall-*/*/words-*/*.idx"))
    data = bytearray(file.read_bytes())
    data[len(data) // 4] ^= 1
    file.write_bytes(data)
    assert "garbled" in doctor()["corrupt-cache"]
    clew("doctor", "--fix")
    assert doctor() == {}


@pytest.mark.parametrize(
    ("text", "kind", "mend"),
    [
        ("archve = false", "unknown-setting", "write `archive`"),
        ("[recall]\narchive = false", "unknown-setting", "no [heading]"),
        ('format = "1"', "settings", "write format = 1"),
    ],
)
def test_a_slip_in_the_settings_gets_its_own_mend(store, doctor, text, kind, mend):
    (store / "clew.toml").write_text(text)
    assert mend in doctor()[kind]


def test_a_copied_trace_one_with_no_opening_and_a_spoilt_ref_are_named(store, doctor):
    shutil.copy(store / "runs/mail.jsonl", store / "runs/mail (conflicted copy).jsonl")
    billing, search = store / "runs/billing.jsonl", store / "runs/search.jsonl"
    billing.write_bytes(billing.read_bytes().partition(b"\n")[2])
    search.write_bytes(search.read_bytes().replace(b'"search:2"', b'"search:x"', 1))
    found = doctor()
    assert "a copy of mail.jsonl" in found["stray"] and "billing.jsonl" in found["no-start"]
    assert "search.jsonl: line 3" in found["broken-line"]


def test_a_file_in_the_caches_place_is_named(store, doctor):
    shutil.rmtree(store / "cache")
    (store / "cache").touch(0o600)
    assert list(doctor()) == ["no-folder"]


def test_runs_that_may_not_be_listed_are_not_taken_for_none(store, clew, monkeypatch):
    def barred(folder):
        raise PermissionError(13, "Permission denied", str(folder))

    monkeypatch.setattr(os, "scandir", barred)  # modes do not bind root
    assert [clew(*command)[0] for command in (["doctor"], ["runs"], ["prune", "--max-size", "1B"])] == [1, 1, 1]
