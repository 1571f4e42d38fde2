"""The faults that users of other memory tools report. Each has tests marked with its name: `pytest -m fault`.

Most lie beside the code that they test. Those here cut across it.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from breaking import errand
from histories import TASK, user, views, work
from scripted import Scripted

from clew import ClewError, Memory
from clew.store.store import find_store

FAULTS = {
    "echo": "What was recalled is stored again, as if it were new evidence.",
    "stale-first": "A fact outranks the one that replaced it.",
    "import-date": "An event bears the date of its import.",
    "filtered-delete": "A delete whose filter is empty, or matches nothing, takes everything.",
    "undead": "What was deleted comes back in a search.",
    "false-success": "Curation says that it worked, and wrote nothing.",
    "overwrite": "A note erases an earlier one of the same title.",
    "front-matter": "Front matter is doubled or wiped, or hides its file when it is not YAML.",
    "lost-write": "Two writers both succeed, and one's write is gone.",
    "half-done": "A consolidation that stops midway leaves a fraction of the library.",
    "silent-cap": "A cap on size hides notes without a word.",
    "shared-store": "Two projects end up in one store.",
    "words": "Chinese finds nothing, or one absent word empties the results.",
    "flat-scores": "Every hit gets the top score.",
    "other-encoder": "Another encoder is compared with the old one's vectors.",
    "blocked": "A corrupt index, or a dead process's lock, stops every reader.",
    "upgrade": "After an upgrade, nothing is found.",
    "growth": "One write costs room or time in step with the whole store.",
    "spending": "Work in the background spends tokens unasked or without end.",
    "bad-hook": "A hook is slow, leaves processes, sets itself off, or blocks its agent.",
    "stray-files": "Files are written all over a repository.",
    "bad-cut": "A cut parts a call from its result, or tokens are miscounted.",
    "telemetry": "Something is sent out, though nobody asked for that.",
}
SESSION = """
import io, json, sys

def watch(event, arguments):
    is_sending = event in ("socket.connect", "socket.sendto") and arguments[0].family.name != "AF_UNIX"
    if is_sending or event == "socket.getaddrinfo":
        seen.append(event)

seen = []
sys.addaudithook(watch)
from breaking import errand
from clew import Memory
from clew.ui.cli import main

with Memory() as memory:
    memory.run(2000).compose(errand("billing", 40))
    memory.remember("The billing database listens on port 5433.")
    memory.remember("Releases are cut on Tuesdays.", private=True)
    memory.recall("port", deep=True), memory.ask("Which port does billing listen on?"), memory.learn(), memory.tidy()
    memory.forget(memory.add_run(errand("mail")))
event = {"session_id": "s", "cwd": ".", "hook_event_name": "UserPromptSubmit", "prompt": "Deploy it."}
for command in (["hook", "codex"], ["runs"], ["tree"], ["doctor"]):
    sys.stdin = io.TextIOWrapper(io.BytesIO(json.dumps(event).encode()))
    try:
        main(command)
    except SystemExit as stop:
        assert not stop.code, command
print("network:", seen)
"""


def test_every_fault_has_a_test_and_every_mark_names_a_fault():
    texts = (file.read_text(encoding="utf-8") for file in Path(__file__).parent.rglob("test_*.py"))
    assert {name for text in texts for name in re.findall(r'(?m)^@pytest\.mark\.fault\("(.*)"\)', text)} == set(FAULTS)


@pytest.mark.fault("stray-files")
@pytest.mark.fault("telemetry")
def test_a_days_work_writes_only_the_store_and_calls_no_network(tmp_path):
    """With the default models, which are not downloaded. It sees Python's sockets, and not a native library's."""
    for folder in ("shop/.git", "shop/src", "user", "temporary"):
        (tmp_path / folder).mkdir(parents=True)
    before = set(tmp_path.rglob("*"))
    settings = {name: value for name, value in os.environ.items() if not name.startswith(("CLEW", "XDG", "CLAUDE"))}
    settings |= dict.fromkeys(("HOME", "USERPROFILE", "CODEX_HOME", "GEMINI_CLI_HOME"), str(tmp_path / "user"))
    settings |= {"TMPDIR": str(tmp_path / "temporary"), "PYTHONPATH": str(Path(__file__).parent), "CLEW_RESIDENT": "0"}
    done = subprocess.run([sys.executable, "-c", SESSION], cwd=tmp_path / "shop/src", env=settings, capture_output=True)
    assert done.stdout.decode().splitlines()[-1:] == ["network: []"], done.stderr.decode()
    made = set(tmp_path.rglob("*")) - before - set(tmp_path.glob("temporary/clew-*"))  # a folder for hooks' sockets
    assert {path.relative_to(tmp_path).parts[:2] for path in made} == {("shop", ".clew")}


@pytest.mark.fault("shared-store")
def test_projects_whose_paths_look_alike_or_nest_keep_apart(tmp_path, monkeypatch):
    monkeypatch.delenv("CLEW_HOME")
    projects = ["a/shop", "b/shop", "a-shop", "a_shop", "a shop", "a/shop/vendor", "项目", "商店"]
    for number, name in enumerate(projects):
        (tmp_path / name / ".git").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / name)
        with Memory() as memory:
            memory.add_run([user(f"The port is 80{number}.")], id=f"run{number}")
    for number, name in enumerate(projects):
        monkeypatch.chdir(tmp_path / name)
        assert find_store().runs.ids() == [f"run{number}"]


@pytest.mark.fault("blocked")
def test_the_locks_of_a_killed_process_stop_nobody(memory):
    memory.add_run(TASK, id="r")
    script = """if True:
        from clew.store.store import find_store
        from clew.store.interfaces import Lock
        with (locks := find_store().locks).hold("r"), locks.hold(Lock.LIBRARY), locks.hold(Lock.STEPS):
            print(flush=True), input()
    """
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(TimeoutError), find_store().locks.hold("r", 0):
            pass
        holder.kill()
    memory.add_run([*TASK, *work(1)], id="r")
    memory.remember("Lorem ipsum is the filler.")
    assert {hit.kind for hit in memory.recall("lorem ipsum")} >= {"entry", "tool"}


@pytest.mark.fault("front-matter")
def test_a_file_whose_front_matter_is_not_yaml_is_found_flagged_and_left_as_it_is(memory, home):
    (file := home / "library/git/commits/signing.md").parent.mkdir(parents=True)
    file.write_bytes(written := b"---\ntitle: [asked: do NOT sign\ntags: git\n---\nNever sign a commit.\n")
    assert [hit.ref for hit in memory.recall("sign a commit")] == ["git/commits/signing.md"]
    assert memory.entry("git/commits/signing.md").problem
    memory.tidy()
    assert file.read_bytes() == written


@pytest.mark.fault("import-date")
def test_an_imported_step_is_found_under_its_own_date_and_not_todays(memory, clew, tmp_path):
    (file := tmp_path / "chat.json").write_text(json.dumps([{**user("We moved to Oslo."), "timestamp": "2021-03-04"}]))
    assert clew("import", file)[0] == 0
    assert memory.recall("Oslo", since="2021-03-04", until="2021-03-04")
    assert not memory.recall("Oslo", since="2021-03-05")


@pytest.mark.fault("flat-scores")
def test_the_best_of_poor_hits_scores_low(memory):
    for name in ("billing", "search", "mail"):
        memory.add_run(errand(name))
    good, poor = (memory.recall(query)[0].score for query in ("billing service port", "zebra wombat giraffe port"))
    assert 1 > good > 2 * poor


@pytest.mark.fault("growth")
def test_a_write_adds_no_more_to_a_large_store_than_to_a_small_one(home):
    def size_after(first, last):
        with Memory(home) as memory:
            for number in range(first, last):
                memory.add_run(errand(f"service{number:03}"))
                memory.remember(f"Host{number:03} answers on port {7000 + number}.", f"hosts/all/h{number:03}.md")
            memory.sync()
        # A database's log is reused, and not in step with anything.
        return sum(file.stat().st_size for file in home.rglob("*") if file.is_file() and "sqlite-" not in file.name)

    sizes = [size_after(*span) for span in ((0, 1), (1, 11), (11, 31), (31, 41))]
    assert sizes[3] - sizes[2] < 2 * (sizes[1] - sizes[0]) < 2_000_000


@pytest.mark.fault("spending")
def test_a_model_that_is_set_is_not_called_unasked(home):
    with Memory(home, llm=(model := Scripted())) as memory:
        views(memory.run(2000), [*errand("billing"), *work(12)])
        memory.remember("The billing database listens on port 5433.")
        memory.sync(), memory.recall("port"), memory.learn(), memory.tidy()
    assert not model.sent


@pytest.mark.fault("upgrade")
def test_a_trace_of_a_newer_format_is_named_and_not_taken_for_empty(memory, home, caplog):
    memory.add_run(TASK, id="r")
    memory.close()
    file = home / "runs/r.jsonl"
    file.write_bytes(file.read_bytes().replace(b'"format":1', b'"format":20', 1))
    with Memory(home) as later:
        assert not later.recall("billing") and "upgrade Clew" in caplog.text
        with pytest.raises(ClewError, match="upgrade Clew"):
            later.add_run(TASK, id="r")
