"""Eight processes on one store: two proxies, two agents' hooks, two MCP servers and two command lines.

They start each round together. The proxies and hooks record steps; the MCP servers and one command line all append to
one entry, add others and search; the other command line forgets a step of a run that a proxy is writing, and runs
`tidy`, `learn` and `sync`. One agent's hooks have a resident, and the other's do without. A command line is one process
that runs command after command, so that its time goes to the store and not to starting up.

Every write has a mark of its own. Each must end up in the store exactly once, and a forgotten one in no file at all.
Any error or warning is a fault, and so is a round that does not end. The provider and the encoder are scripted.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import httpx2
import store_work as work
from planted_secrets import contents

# isort: split
from standin import StandIn

from clew import Memory

PATIENCE = 300  # seconds for a round, after which it counts as a deadlock
WRITES = 3  # of each process in a round
SHARED = "infra/database/billing.md"
CLEW = [sys.executable, "-m", "clew"]
_COMMAND_LINE = """
import contextlib, io, json, sys
from clew.ui.cli import main
for line in sys.stdin:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            main(json.loads(line))
    except SystemExit as end:
        print(json.dumps(end.code), flush=True)
"""
Write = Callable[[str], None]  # takes a mark, and returns once the write is acknowledged


def mark(name: str, number: int) -> str:
    return f"zq{name}x{number}z"


@contextmanager
def started(command: list[str], errors: IO[str]) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def exchange(process: subprocess.Popen[str], message: object) -> object:
    print(json.dumps(message), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


@contextmanager
def proxy(name: str, errors: IO[str]) -> Iterator[Write]:
    def write(words: str) -> None:
        history.append({"role": "user", "content": f"Please look at the deploy of {words} today."})
        answer = client.post(url, json={"model": "m", "messages": history}, headers={"x-clew-run": name})
        history.append(answer.raise_for_status().json()["choices"][0]["message"])

    with StandIn() as provider, httpx2.Client(timeout=PATIENCE, trust_env=False) as client:
        command = [*CLEW, "serve", "--upstream", provider.url, "--port", "0", "--window", "1000"]
        with started(command, errors) as process:
            url, history = f"{process.stdout.readline().split()[-1]}/chat/completions", []
            yield write


@contextmanager
def hooks(name: str, errors: IO[str], resident: str) -> Iterator[Write]:
    def send(event: str, **fields: object) -> None:
        payload = json.dumps({"session_id": name, "hook_event_name": event, **fields})
        options = {"env": os.environ | {"CLEW_RESIDENT": resident}, "stderr": errors, "timeout": PATIENCE}
        answer = subprocess.check_output([*CLEW, "hook", "claude-code"], input=payload, text=True, **options)
        assert "systemMessage" not in answer, answer

    try:
        yield lambda words: send("UserPromptSubmit", prompt=f"What became of the deploy of {words}?")
    finally:
        send("SessionEnd")


def batch(words: str) -> list[dict[str, str]]:
    return [
        {"op": "update", "path": SHARED, "append": f"It has a table named {words}.", "reason": "seen"},
        {"op": "add", "path": f"notes/crowd/{words}.md", "text": f"See {words.upper()}.", "reason": "seen"},
    ]


@contextmanager
def mcp(name: str, errors: IO[str]) -> Iterator[Write]:
    def ask(method: str, **params: object) -> None:
        answer = exchange(process, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        assert not answer["result"].get("isError"), answer

    def write(words: str) -> None:
        ask("tools/call", name="curate", arguments={"operations": batch(words)})
        ask("tools/call", name="ask", arguments={"question": f"What became of the deploy on day {len(words)}?"})

    with started([*CLEW, "mcp"], errors) as process:
        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": name, "version": "1"})
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=process.stdin, flush=True)
        yield write


@contextmanager
def command_line(name: str, errors: IO[str], commands: Callable[[str], list[list[str]]]) -> Iterator[Write]:
    def write(words: str) -> None:
        for command in commands(words):
            assert not exchange(process, command), f"`clew {' '.join(command)}` failed"

    with started([sys.executable, "-c", _COMMAND_LINE], errors) as process:
        yield write


def writing(words: str) -> list[list[str]]:
    (file := Path(os.environ["CLEW_HOME"]).with_name("batch.json")).write_text(json.dumps(batch(words)))
    return [["apply", str(file)], ["recall", "deploy"]]


def keeping(words: str) -> list[list[str]]:
    """What it forgets is the first proxy's second message of the round before, once there is one."""
    round, turn = divmod(int(re.findall(r"\d+", words)[-1]), WRITES)
    ref = f"proxy-a:{2 * (WRITES * (round - 1) + 1) + 1}" if round else "mail:3"
    return [[["forget", ref, "--yes"]], [["tidy"], ["learn"]], [["sync"]]][turn]


LANES = {
    "proxy-a": proxy,
    "proxy-b": proxy,
    "hooks-a": partial(hooks, resident="on"),
    "hooks-b": partial(hooks, resident="off"),
    "mcp-a": mcp,
    "mcp-b": mcp,
    "writing": partial(command_line, commands=writing),
    "keeping": partial(command_line, commands=keeping),
}


def crowd(rounds: int, errors: IO[str]) -> list[str]:
    def take_turn(name: str, round: int) -> None:
        for number in range(round * WRITES, (round + 1) * WRITES):
            writers[name](mark(name.replace("-", ""), number))

    with ThreadPoolExecutor(len(LANES)) as pool, ExitStack() as stack:
        opened = pool.map(lambda name: stack.enter_context(LANES[name](name, errors)), LANES)
        writers = dict(zip(LANES, opened, strict=True))
        for round in range(rounds):
            for name, turn in {name: pool.submit(take_turn, name, round) for name in LANES}.items():
                try:
                    turn.result(PATIENCE)
                except Exception as error:
                    return [f"{name}, round {round}: {error!r}"]
    return []


def losses(home: Path, rounds: int) -> list[str]:
    state = work.state(home)
    found = Counter(re.findall(r"zq[a-z]+x\d+z", repr([state[f"library/{SHARED}"], *map(state.get, _runs(state))])))
    marks = [mark(name.replace("-", ""), n) for name in LANES if name != "keeping" for n in range(rounds * WRITES)]
    forgotten = {mark("proxya", round * WRITES + 1) for round in range(rounds - 1)}
    wrong = [f"{one} is there {found[one]} times" for one in marks if found[one] != (one not in forgotten)]
    filed = [one for one in marks if one.startswith(("zqmcp", "zqwriting"))]
    wrong += [f"{one} has no entry" for one in filed if one.upper() not in repr(state)]
    for name, data in contents(home):
        wrong += [f"{one} is still in {name}" for one in forgotten if one.encode() in data]
    with Memory(home) as memory:
        return wrong + ["it answers otherwise when rebuilt"] * (work.answers(memory) != work.rebuilt_answers(home))


def _runs(state: work.State) -> list[str]:
    return [name for name in state if name.endswith(".jsonl")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # a resident that is leaving remakes its lock
    with folder as scratch, Path(scratch, "errors").open("a+") as errors:
        home = work.prepare(Path(scratch))
        os.environ |= {"XDG_RUNTIME_DIR": scratch, "PYTHONPATH": os.pathsep.join(sys.path[1:])}
        faults = crowd(rounds, errors) or losses(home, rounds)
        faults += Path(errors.name).read_text().splitlines()
    print(json.dumps({"writes": (len(LANES) - 1) * rounds * WRITES, "faults": faults}, indent=1))
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
