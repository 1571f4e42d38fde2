"""A candidate's code, in its own process."""

import io
import os
import select
import subprocess
import sys
from contextlib import suppress

import pytest
from histories import TASK, block, exchange, views, work
from standin import StandIn

from clew import Memory
from clew.errors import CandidateFailed
from clew.library.harness import Harness
from clew.store.store import find_store
from clew.window.policy import Scene
from clew.workshop.spec.schema import AgentSpec, Candidates, Oracle, Spec, Task
from clew.workshop.trials.experiment import Experiment
from clew.workshop.trials.isolation import confined
from clew.workshop.trials.trial import Arm

EMPTY = Scene("task", "recent", [], 3, 100, {}, lambda term: len(term) / 2, [])
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs process groups")


def ranking(body):
    imports = "import os, subprocess, sys\nfrom clew.window.policy import *\n"
    return f"{imports}class policy:\n    def rank(self, scene):\n        {body}\n"


def test_a_built_in_policy_gives_the_same_requests_from_inside(tmp_path):
    found = exchange(
        "cat app/db.py", "POOL_SIZE = read_limit(1)", "I decided to keep POOL_SIZE, because app/db.py reads it."
    )
    history = [*TASK, *found, *exchange("grep POOL_SIZE app", "Error: no such file"), *work(14)]

    def sent(policy, name):
        with Memory(tmp_path / name) as memory:
            return views(memory.run(1500, id="r", policy=policy), history)

    with confined("from clew.window.policies.ranked import policy", Candidates()) as policy:
        inside = sent(policy, "inside")
    assert inside == sent("ranked", "outside") and "POOL_SIZE" in block(inside[-1], "ledger")


def test_code_has_no_keys_and_may_print_ask_for_rarities_and_make_observations(monkeypatch):
    monkeypatch.setenv("ANY_NAME_AT_ALL", "hunter2")
    made = "Observation('fact', repr(dict(os.environ)), 'r:1', 0, frozenset())"
    log = io.StringIO()
    body = f"print('{{hello', sys.stdin.read()); return [Choice({made}, scene.rarity('unlisted'))]"
    with confined(ranking(body), Candidates(), log) as policy:
        [choice] = policy.rank(EMPTY)
    assert choice.score == 4 and "{hello" in log.getvalue()
    seen = choice.observation.text
    assert "'PATH'" in seen and "hunter2" not in seen and "CLEW_HOME" not in seen


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("def (", "SyntaxError"),
        ("rank = 1", "must define `policy`"),
        (ranking("return 1 / 0"), r"ZeroDivisionError.*\(policy.py, line 5\)"),
        (ranking("os._exit(7)"), "ended with 7"),
        (ranking("return ['a']"), "Choice objects, not str"),
        (ranking("return [Choice(Observation('rumour', '', '', 0, frozenset()))]"), "malformed.*rumour"),
        (ranking("return bytes(range(256)) * 2**21"), "more than 200 MB"),
    ],
)
def test_a_failure_is_reported_even_if_the_caller_hid_it(code, problem):
    with (
        pytest.raises(CandidateFailed, match=problem),
        confined(code, Candidates(megabytes=200), io.StringIO()) as policy,
        suppress(Exception),
    ):
        policy.rank(EMPTY)


def test_a_trial_fails_though_the_proxy_fell_back_and_the_agent_got_its_answer(tmp_path):
    (tmp_path / "posting.py").write_text(
        "import httpx2\ndef agent(task, trial):\n"
        "    return httpx2.post(f'{trial.base_url}/chat/completions', json=task.data, trust_env=False).text"
    )
    task, store = (
        Task("t", "Go.", data={"model": "m", "messages": [*TASK, *work(14)]}, answers=["choices"]),
        find_store(),
    )
    with StandIn() as provider:
        agent = AgentSpec(callable="posting:agent", upstream=provider.url, window=1500)
        spec = Spec("s", agent=agent, oracle=Oracle("contains"), folder=str(tmp_path))
        jobs = Experiment(store, spec).schedule([task], [Arm("a", Harness(code=ranking("return 1 / 0")))])
        [result] = Experiment(store, spec).run(jobs)
    assert (result.status, result.score) == ("candidate failed", 0) and "choices" in result.answer


@pytest.fixture
def lingering(tmp_path):
    """Code that starts a process and hangs, each holding a pipe open, and the pipe's other end."""
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    start = f"held = open({str(pipe)!r}, 'wb', 0); subprocess.Popen(['sleep', '60'], stdout=held)"

    def read():
        assert select.select([reader], [], [], 20)[0]
        return os.read(reader, 10)

    yield ranking(f"{start}; held.write(b'up'); sum(range(10**10))"), read
    os.close(reader)


@posix
def test_a_hang_is_ended_with_all_that_it_started(lingering):
    code, read = lingering
    with pytest.raises(CandidateFailed, match="over 1 s to rank"), confined(code, Candidates(seconds=1)) as policy:
        policy.rank(EMPTY)
    assert (read(), read()) == (b"up", b"")


@posix
def test_nothing_outlives_a_trial_that_is_killed(lingering):
    code, read = lingering
    program = (
        "import sys; from clew.workshop.trials.isolation import *\n"
        "with confined(sys.argv[1], Candidates(seconds=60)) as p: p.rank(Scene('', '', [], 0, 0, {}, len, []))"
    )
    with subprocess.Popen([sys.executable, "-c", program, code]) as trial:
        assert read() == b"up"
        trial.kill()
    assert read() == b""
