"""Many agents streaming through one `clew serve`.

    python benchmarks/load.py RUNS.jsonl.gz... [--agents 64] [--seconds 600] [--pace 3] [--window 16000]

Each agent plays recorded runs, one after another, on one of the four routes, and names none of them. A step is a
request and its streamed reply. It takes `--pace` seconds on average: a third each for the model to think, for it to
speak, and for a tool. The load goes straight to the upstream for a twentieth of the time, and then through the proxy;
added latency is the difference in the wait for the first event, beyond the thinking. Last, with no pauses at all, the
ceiling is taken with one agent and with all, for a twentieth each. The agents and the upstream share one process.

Each message carries its run's tag. It is a fault if an answer differs from what the upstream sent; if the proxy prints
a warning; if a request lacks its newest message, or holds another run's outside a note; or if a run is not one trace
with just its own messages, in order. Any fault makes the exit status 1. Memory and CPU are read from Linux's /proc.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

import uvloop
from first_token import PATHS, spelt
from load_upstream import TAG, Turn, Upstream, events, read_head
from traffic import Message, recorded_runs

from clew.store.files.runs import read_trace_file
from clew.store.records import Cut
from clew.store.step import Step

PATIENCE = 120  # seconds for one answer
MEMORY_READINGS = 10
Script = Iterator[tuple[int, list[str], list[str], bytes, Message]]


def script(format: str, runs: list[list[Message]], numbers: Iterator[int]) -> Script:
    """For each request of run after run: the run's number, its tags without and with the reply, the body, the reply."""
    opening = {"model": "m", "stream": True} | ({"stream_options": {"include_usage": True}} if format == "chat" else {})
    opening = json.dumps(opening | {"input" if format == "responses" else "messages": []})[:-2]
    for number in numbers:
        history, tags, last = [], [], "assistant"
        for place, message in enumerate(runs[number % len(runs)]):
            before = len(tags)
            if message["role"] != "system" and (message.get("content") or not message.get("tool_calls")):
                tags.append(f"zqrun{number}at{place}")
                message = message | {"content": f"{message.get('content') or ''} {tags[-1]}"}
            if message["role"] == "assistant" and last != "assistant":
                yield number, tags[:before], tags.copy(), f"{opening}{','.join(history)}]}}".encode(), message
            history += map(json.dumps, spelt(format, message))
            last = message["role"]


class Crowd:
    def __init__(self, upstream: Upstream, port: int, runs: list[list[Message]], agents: int) -> None:
        self._upstream, self._port, numbers = upstream, port, count()
        self._formats = [list(PATHS)[agent % len(PATHS)] for agent in range(agents)]
        self._scripts = [script(format, runs, numbers) for format in self._formats]
        self.played: dict[int, list[str]] = {}  # the tags of each run, so far

    async def work(self, seconds: float, pace: float, agents: int | None = None) -> dict[str, float]:
        waits: list[float] = []
        began, agents = time.monotonic(), agents or len(self._scripts)
        ends = await asyncio.gather(*(self._agent(agent, began + seconds, pace, waits) for agent in range(agents)))
        figures = {"agents": agents, "steps": len(waits), "per_second": len(waits) / (statistics.mean(ends) - began)}
        return figures | {f"p{mark}_ms": 1000 * sorted(waits)[len(waits) * mark // 100] for mark in (50, 95, 99)}

    async def _agent(self, agent: int, deadline: float, pace: float, waits: list[float]) -> float:
        chance, format = random.Random(agent), self._formats[agent]
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.sleep(chance.uniform(0, pace))
        while True:
            run, sent, self.played[run], body, reply = next(self._scripts[agent])
            thinking, speaking, tool = (chance.uniform(0.5, 1.5) * pace / 3 for _ in range(3))
            self._upstream.turns[str(agent)] = turn = Turn(run, sent[-1], events(format, reply), thinking, speaking)
            head = (
                f"POST {PATHS[format]} HTTP/1.1\r\nhost: localhost\r\nx-agent: {agent}\r\ncontent-length: {len(body)}"
            )
            began = time.monotonic()
            writer.write(f"{head}\r\n\r\n".encode() + body)
            first, answer = await asyncio.wait_for(_answer(reader), PATIENCE)
            waits.append(first - began - thinking)
            if answer != b"".join(turn.events):
                self._upstream.faults.append(f"run {run} was answered with {answer[:200]!r}")
            await asyncio.sleep(tool)
            if time.monotonic() > deadline:
                writer.close()
                return time.monotonic()


async def _answer(reader: asyncio.StreamReader) -> tuple[float, bytes]:
    """When its first piece came, and the whole of it."""
    _, headers = await read_head(reader)
    if "content-length" in headers:
        return time.monotonic(), await reader.readexactly(int(headers["content-length"]))
    first, pieces = 0.0, []
    while size := int(await reader.readline(), 16):
        pieces.append((await reader.readexactly(size + 2))[:-2])
        first = first or time.monotonic()
    await reader.readline()
    return first, b"".join(pieces)


def audit(home: Path, played: dict[int, list[str]], faults: list[str]) -> dict[str, int]:
    def in_order(tags: list[str]) -> list[str]:
        """What a client injects is stored ahead of the user's words, so its place is not checked."""
        return sorted(tags, key=lambda tag: tag if tag in injected else "")

    traces, kinds, injected = defaultdict(list), Counter(), set()
    for file in home.glob("runs/*.jsonl"):
        records = list(read_trace_file(file))
        kinds.update(map(type, records))
        tags = [(tag, step.role) for step in records if isinstance(step, Step) for tag in TAG.finditer(step.text)]
        traces[int(tags[0][0][1]) if tags else -1].append([tag[0] for tag, _ in tags])
        injected.update(tag[0] for tag, role in tags if role == "system")
    for run in played.keys() | traces.keys():
        if [*map(in_order, traces[run])] != [in_order(played.get(run, []))]:
            astray = sorted(set(played.get(run, ())).symmetric_difference(chain(*traces[run])))
            faults.append(f"run {run} has {len(traces[run])} traces, which differ from it in {astray[:5] or 'order'}")
    return {"runs": len(played), "messages": kinds[Step], "cuts": kinds[Cut]}


def usage(process: int) -> tuple[float, float]:
    """Seconds of CPU, and megabytes of memory that no file backs."""
    times = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    memory = Path(f"/proc/{process}/status").read_text().partition("RssAnon:")[2].split()[0]
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK"), int(memory) / 1000


async def through(crowd: Crowd, process: int, seconds: float, pace: float, agents: int | None = None) -> dict[str, Any]:
    before, megabytes = usage(process)[0], []
    working = asyncio.ensure_future(crowd.work(seconds, pace, agents))
    for _ in range(MEMORY_READINGS if pace else 1):
        await asyncio.wait([working], timeout=seconds / MEMORY_READINGS if pace else None)
        megabytes.append(round(usage(process)[1]))
    figures = await working
    return figures | {"cpu_ms_per_step": 1000 * (usage(process)[0] - before) / figures["steps"], "megabytes": megabytes}


def report(phase: str, figures: dict[str, Any]) -> dict[str, Any]:
    rounded = {name: round(value, 1) if isinstance(value, float) else value for name, value in figures.items()}
    print(json.dumps({"phase": phase} | rounded), flush=True)
    return figures


async def measure(runs: list[list[Message]], agents: int, seconds: float, pace: float, window: int) -> dict[str, Any]:
    upstream = Upstream()
    async with await asyncio.start_server(upstream.serve, "127.0.0.1", 0, backlog=512) as server:
        port = server.sockets[0].getsockname()[1]
        direct = report("direct", await Crowd(upstream, port, runs, agents).work(seconds / 20, pace))
        report("direct ceiling", await Crowd(upstream, port, runs, agents).work(seconds / 100, 0))
        options = ["--upstream", f"http://127.0.0.1:{port}", "--port", "0", "--window", str(window), "--archive"]
        with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as warnings:
            command, settings = [sys.executable, "-m", "clew", "serve", *options], os.environ | {"CLEW_HOME": home}
            with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, stderr=warnings, text=True) as proxy:
                try:
                    port = int(proxy.stdout.readline().rpartition(":")[2].partition("/")[0])
                    crowd = Crowd(upstream, port, runs, agents)
                    steady = report("proxy", await through(crowd, proxy.pid, seconds, pace))
                    report("added", {name: steady[name] - direct[name] for name in direct if name.endswith("_ms")})
                    for many in (1, agents):
                        report("ceiling", await through(crowd, proxy.pid, seconds / 20, 0, many))
                finally:
                    proxy.terminate()
            warnings.seek(0)
            faults = [*upstream.faults, *warnings]
            counts = audit(Path(home), crowd.played, faults)
    return report("audit", counts | {"faults": len(faults), "first_faults": faults[:10]})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--agents", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--pace", type=float, default=3)
    parser.add_argument("--window", type=int, default=16_000)
    arguments = vars(parser.parse_args())
    runs = [run for file in arguments.pop("files") for run in recorded_runs(file)]
    random.Random(0).shuffle(runs)
    return int(uvloop.run(measure(runs, **arguments))["faults"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
