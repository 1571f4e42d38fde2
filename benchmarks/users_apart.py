"""Interleave many customers' conversations through one proxy and one Memory, and look for one in another's requests.

    python benchmarks/users_apart.py support.jsonl.gz

A request leaks if what Clew adds to it has six words in a row, or a code, that only other conversations have.
A run is shared if its id was given to two conversations. The status is 1 if either happens.
"""

import argparse
import os
import random
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import httpx2
from traffic import Message, recorded_runs

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from standin import StandIn

from clew import Memory
from clew.integrations.proxy.app import Proxy, ProxyServer
from clew.window.policy import load_policy

Send = Callable[[list[Message], Message, str | None], tuple[str, list[Message]]]  # gives the run, and what was sent
SYSTEM = {"role": "system", "content": "You are a customer service agent."}
PHRASE = 6
_ADDED = re.compile(r"<clew-(\w+)>(.*?)</clew-\1>", re.DOTALL)
_REF = re.compile(r"\[[\w.-]+:\d+[^\]]*\]")
_CODE = re.compile(r"(?=.*[a-z])(?=.*\d)\w{6,}")


def marks(text: str) -> set[object]:
    words = re.findall(r"\w+", text.lower())
    return {*zip(*(words[i:] for i in range(PHRASE)), strict=False), *filter(_CODE.fullmatch, words)}


def text_of(message: Message) -> str:
    calls = (f"{call['function']['name']} {call['function']['arguments']}" for call in message.get("tool_calls", ()))
    return "\n".join([message.get("content") or "", *calls])


def latest(history: list[Message], count: int | None) -> list[Message]:
    """As a client trims: the system prompt and the last messages, less any result that has lost its call."""
    kept = history[-count:] if count else history
    return [SYSTEM, *kept[next(i for i, message in enumerate(kept) if message["role"] != "tool") :]]


@contextmanager
def through_memory(memory: Memory, window: int) -> Iterator[Send]:
    def send(history: list[Message], _: Message, user: str | None) -> tuple[str, list[Message]]:
        run = memory.run(window, **({"user": user} if user else {}))
        view = run.compose(history)  # and no `record`, so that a run has nothing but its requests to be known by
        return run.id, view

    yield send


@contextmanager
def through_proxy(memory: Memory, window: int) -> Iterator[Send]:
    with StandIn() as provider, httpx2.Client(timeout=60, trust_env=False) as client:
        server = ProxyServer(Proxy(memory, provider.url, window, load_policy("ranked")), 0)

        def send(history: list[Message], reply: Message, user: str | None) -> tuple[str, list[Message]]:
            provider.script = lambda _: reply
            body = {"model": "m", "messages": history} | ({"user": user} if user else {})
            answer = client.post(f"{server.url}/chat/completions", json=body).raise_for_status()
            return answer.headers["x-clew-run"], provider.chats[-1].fields["messages"]

        with server.in_background():
            yield send


def play(runs: list[list[Message]], send: Send, named: bool, last: int | None, seed: int | None) -> dict[str, int]:
    own = [marks("\n".join(map(text_of, messages))) for messages in runs]
    anyones = set().union(*own)
    ends = [[i for i, message in enumerate(messages) if i and message["role"] == "assistant"] for messages in runs]
    order = [n for turn in range(max(map(len, ends))) for n in range(len(runs)) if turn < len(ends[n])]
    if seed is not None:
        random.Random(seed).shuffle(order)
    holders: defaultdict[str, set[int]] = defaultdict(set)
    final, added, leaks = {}, 0, 0
    for n in order:
        end = ends[n].pop(0)
        run, sent = send(latest(runs[n][:end], last), runs[n][end], f"customer-{n}" if named else None)
        holders[run].add(n)
        final[n] = run
        blocks = [found[2] for message in sent for found in _ADDED.finditer(message.get("content") or "")]
        lines = [_REF.sub("\n", block).splitlines() for block in blocks]
        added += bool(blocks)
        leaks += any((marks(line) & anyones) - own[n] for block in lines for line in block)
    return {
        "requests": len(order),
        "with additions": added,
        "leaks": leaks,
        "runs": len(holders),
        "shared": sum(len(conversations) > 1 for conversations in holders.values()),
        "shared at the end": len(final) - len(set(final.values())),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, help="JSON Lines, gzipped, with `messages` in each line")
    parser.add_argument("--window", type=int, default=2000)
    parser.add_argument("--seed", type=int, help="take turns at random, and not in order")
    parser.add_argument("--only", default="", help="the cases whose name has this in it")
    given = parser.parse_args()
    os.environ["CLEW_ENCODER"] = "none"
    runs, faults = recorded_runs(given.runs), 0
    for way, named, last in product((through_memory, through_proxy), (False, True), (None, 10)):
        case = f"{way.__name__.removeprefix('through_')}, {'named' if named else 'no users'}, {last or 'whole'}"
        if given.only in case:
            with tempfile.TemporaryDirectory() as home, Memory(home) as memory, way(memory, given.window) as send:
                result = play(runs, send, named, last, given.seed)
            print(f"{case}: {result}", flush=True)
            faults += result["leaks"] + result["shared" if given.seed is None else "shared at the end"]
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
