"""Real processes. Each wait is for a process to end, and so is as short as it can be."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from clew.integrations.hooks import client
from clew.integrations.hooks.resident import Resident

pytestmark = pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="waits for processes as Linux does")
HOOK = [sys.executable, "-m", "clew", "hook", "claude-code"]


@pytest.fixture
def one(session, monkeypatch):
    """A session whose hooks use a resident, with sockets in a folder of the test's own."""
    monkeypatch.delenv("CLEW_RESIDENT")
    with tempfile.TemporaryDirectory(prefix="c") as folder:
        monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
        yield session()
        for pid in residents():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def residents():
    return [int(file.read_text()) for file in Path(os.environ["XDG_RUNTIME_DIR"]).glob("*/*.pid")]


def ends(pid):
    with suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid)) as process:
        return bool(select.select([process], [], [], 10)[0])
    return True


def test_hooks_at_once_share_one_resident_which_ends_with_the_last_session(one, session):
    calls = [one.event("PostToolUse", **one.call(f"echo {n}"), tool_response=str(n)) for n in range(3)]

    def send(event):
        return subprocess.run(HOOK, input=json.dumps(event).encode(), capture_output=True, check=True).stdout

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(send, calls * 2)) == {b"{}\n"}
    path, [pid] = one.trace().path, residents()
    assert sorted(
        (call.calls[0].values()[0][1], result.text) for call, result in zip(path[::2], path[1::2], strict=True)
    ) == [(f"echo {n}", str(n)) for n in range(3)]
    [folder] = Path(os.environ["XDG_RUNTIME_DIR"]).iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    other = session()
    other.start(), one.end(), other.prompt("Hello.")
    assert residents() == [pid]
    other.end()
    assert ends(pid) and not residents()


@pytest.mark.fault("bad-hook")
def test_the_resident_ends_when_its_agent_has_gone_without_a_word(one):
    script = "import subprocess, sys; subprocess.run(sys.argv[1], input=sys.argv[2].encode(), shell=True); input()"
    command = [sys.executable, "-c", script, f"{' '.join(HOOK)} || exit 1", json.dumps(one.event("SessionStart"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        assert agent.stdout.readline() == b"{}\n"
        [pid] = residents()
        agent.kill()
    assert ends(pid)


def test_the_resident_ends_when_its_store_is_removed(one, home):
    one.start()
    [pid] = residents()
    shutil.rmtree(home)
    assert ends(pid) and not home.exists()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_hung_resident_loses_no_step(one, home, fate):
    one.prompt("First.")
    [pid] = residents()
    os.kill(pid, fate)
    os.utime(client.address_of(str(home)), (0, 0))  # a new one would be waited for longer
    one.prompt("Second.")
    assert one.steps() == [("user", "First."), ("user", "Second.")] and ends(pid)


@pytest.mark.parametrize(("idle", "editions"), [(0, [1, 1]), (3600, [1, 2])], ids=["idle", "upgraded"])
def test_a_resident_leaves_at_once_when_it_is_idle_or_out_of_date(one, home, idle, editions):
    home.mkdir(), (home / "clew.toml").touch()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(client.address_of(str(home)))
        listener.listen()
        Resident(str(home), listener, idle, lambda: editions.pop(0)).serve()
        assert listener.fileno() == -1


def test_a_pulse_after_the_answer_does_not_lose_it():
    hook, resident = socket.socketpair()
    with hook, resident:
        resident.sendall(client.PULSE + b'{"a": 1}\n' + client.PULSE)
        resident.shutdown(socket.SHUT_WR)
        assert client.round_trip(hook, b"{}") == '{"a": 1}'


def test_callers_with_other_settings_do_not_share_a_resident(one, home, monkeypatch):
    before = client.address_of(str(home))
    monkeypatch.setenv("TERM", "dumb")
    assert client.address_of(str(home)) == before
    monkeypatch.setenv("CLEW_COACH", "off")
    assert client.address_of(str(home)) != before


def test_a_folder_that_is_open_to_others_or_too_deep_is_passed_over(one, home, monkeypatch, tmp_path):
    first = Path(client.address_of(str(home))).parent
    monkeypatch.setenv("TMPDIR", str(first.parent / "t"))
    first.chmod(0o777)
    assert Path(client.address_of(str(home))).parent == first.parent / "t" / first.name
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / ("deep" * 30)))
    assert Path(client.address_of(str(home))).parent == first.parent / "t" / first.name


@pytest.mark.fault("bad-hook")
def test_the_hook_loads_nothing_heavy():
    script = "import sys, clew.ui.cli, clew.integrations.hooks.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"cyclopts", "msgspec", "logging", "subprocess", "typing"} & set(loaded)


def test_a_resident_leaves_a_project_that_was_renamed_and_the_run_goes_on_there(one, tmp_path, monkeypatch):
    def send(folder, prompt):
        event = one.event("UserPromptSubmit", prompt=prompt) | {"cwd": str(folder)}
        return subprocess.run(HOOK, input=json.dumps(event).encode(), capture_output=True, check=True).stdout

    monkeypatch.delenv("CLEW_HOME")
    (tmp_path / "old/.clew").mkdir(parents=True)
    send(tmp_path / "old", "Count the crates.")
    [pid], new = residents(), (tmp_path / "old").rename(tmp_path / "new")
    assert ends(pid) and b"was moved" in send(tmp_path / "old", "And the barrels?")
    monkeypatch.setenv("CLEW_RESIDENT", "off")
    monkeypatch.setenv("CLEW_HOME", str(tmp_path / "old/.clew"))
    assert b"was moved" in send(new, "And the barrels?") and not (tmp_path / "old").exists()
    monkeypatch.setenv("CLEW_HOME", str(new / ".clew"))
    send(new, "And the barrels?")
    assert [step.text for step in one.trace().path] == ["Count the crates.", "And the barrels?"]
