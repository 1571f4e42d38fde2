"""A trace that cannot be read costs its own run, and nothing else."""

import json
import os
import shutil
import sys

import pytest
from breaking import errand, furnish
from histories import TASK, agent, user

from clew import ClewError, Memory


def newer(file):
    file.write_bytes(file.read_bytes().replace(b'"format":1', b'"format":7', 1))


def in_its_place(make):
    return lambda file: (file.unlink(), make(file))


DAMAGE = {
    "newer": newer,
    "unknown": lambda file: file.write_text('{"type":"header","format":2}\n{"type":"x"}\n{"type":"y"}\n'),
    "garbage": lambda file: file.write_bytes(bytes(range(1, 256)) * 200),
    "folder": in_its_place(lambda file: file.mkdir()),
    "dangling": in_its_place(lambda file: file.symlink_to("gone")),
    "loop": in_its_place(lambda file: file.symlink_to(file.name)),
    "pipe": in_its_place(lambda file: os.mkfifo(file)),
    "forbidden": lambda file: file.chmod(0),
}


def state(file):
    status = file.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@pytest.fixture(params=DAMAGE)
def broken(request, home):
    """The trace of the run `mail`, which the caches have read. Nothing may change it."""
    if sys.platform == "win32" or (request.param == "forbidden" and not os.geteuid()):
        pytest.skip("this account can read anything, or can make no such file")
    DAMAGE[request.param](file := furnish(home) / "runs/mail.jsonl")
    before = state(file)
    yield file
    assert state(file) == before


def test_the_rest_of_the_store_works_with_its_caches_and_without_and_one_warning_is_given(broken, home, caplog):
    for attempt in range(2):
        with Memory(home) as memory:
            assert "billing" in {hit.ref.partition(":")[0] for hit in memory.recall("deploy billing", kind="user")}
            assert memory.recall("deploy the mail service", kind="episode")
            history = [*errand("mail"), user(f"Open mail:{attempt + 1}.")]
            assert (run := memory.run(4000, archive=True)).compose(history) and run.id != "mail"
            memory.learn()
            with pytest.raises(ClewError, match=r"mail\.jsonl"):
                memory.run(4000, id="mail").compose(TASK)
            with pytest.raises(ClewError, match=r"mail\.jsonl"):
                memory.add_run(errand("mail"), id="mail")
        shutil.rmtree(home / "cache")
    assert len([record for record in caplog.records if "mail.jsonl" in record.getMessage()]) == 1


def test_commands_go_on_and_say_what_they_could_not_read(broken, clew):
    for command in ("runs", "recall deploy", "ask port?", "learn", "sync", "tidy", "lessons", "show billing"):
        assert clew(*command.split())[0] == 0, command
    assert "mail.jsonl" in clew("doctor")[1] and "mail.jsonl" in clew("show", "mail")[2]
    assert json.loads(clew("prune", "--max-size", "1b", "--yes", "--json")[1])["kept"] == {"mail": "unreadable"}
    status, output, _ = clew("forget", "infra/database/billing.md", "--yes")
    assert status == 0 and "mail.jsonl" in output
    assert "mail.jsonl" in clew("forget", "--user-id", "ana", "--yes")[1]
    status, _, errors = clew("forget", "mail", "--yes")
    assert status == 1 and "nothing was forgotten" in errors and "mail.jsonl" in errors


def test_pruning_spares_what_a_newer_fork_inherits(memory, home):
    opening = [message | {"timestamp": "2020-01-01T00:00:00Z"} for message in errand("mail")]
    memory.add_run([*opening, user("Left."), agent("Gone left.")], id="old", success=True)
    (fork := memory.run(4000, id="old", archive=True)).compose([*opening, user("Right.")])
    newer(home / f"runs/{fork.id}.jsonl")
    assert memory.prune(max_size=1).kept == {"old": "inherited", fork.id: "unreadable"}


def test_a_trace_that_can_be_read_again_is_searched_again(memory, home):
    memory.add_run(errand("mail"), id="mail")
    whole = (file := home / "runs/mail.jsonl").read_bytes()
    newer(file)
    with Memory(home) as meanwhile:
        assert not meanwhile.recall("deploy")
    file.write_bytes(whole)
    with Memory(home) as later:
        assert later.recall("deploy")


@pytest.mark.parametrize("ref", ["mail", "mail:1"])
def test_forgetting_again_reaches_a_trace_that_was_mended_meanwhile(memory, home, ref):
    memory.add_run([user("The vault opens with zanzibarite."), agent("Noted.")], id="mail")
    memory.run(4000, id="quoting", archive=True).compose([user("Please open mail:1")])
    whole = (file := home / "runs/quoting.jsonl").read_bytes()
    newer(file)
    assert memory.forget(ref).unreadable == ("quoting.jsonl",) and b"zanzibarite" in whole
    file.write_bytes(whole)
    assert memory.forget(ref).derived == ("quoting:note1",) and b"zanzibarite" not in file.read_bytes()
    assert memory.forget(ref).is_empty
