"""An agent at each door, which takes one numbered turn at a time, and a trial of a door across a fault."""

import json
import os
from contextlib import closing, contextmanager

import breaking

from clew import Memory
from clew.store.files.runs import read_trace_file
from clew.store.step import Step


def words(agent, turn):
    """More than a page, so that no turn fits in what is left of the last."""
    return f"turn-{turn} of {agent}. " + "Carry on with the work in hand. " * 150


@contextmanager
def proxy(home):
    import httpx2
    from standin import PATIENCE, StandIn

    from clew.integrations.proxy.app import Proxy, ProxyServer
    from clew.window.policy import load_policy

    with StandIn() as provider, Memory(home) as memory, httpx2.Client(timeout=PATIENCE, trust_env=False) as client:
        server, history = ProxyServer(Proxy(memory, provider.url, 100_000, load_policy("ranked")), 0), []

        def take(turn):
            history.append({"role": "user", "content": words("proxy", turn)})
            answer = client.post(f"{server.url}/chat/completions", json={"model": "m", "messages": history})
            history.append(answer.raise_for_status().json()["choices"][0]["message"])

        with server.in_background():
            yield take


@contextmanager
def adapter(home):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    from clew.integrations.pydantic_ai import Clew

    with Memory(home) as memory:
        agent, history = Agent(TestModel(call_tools=[]), capabilities=[Clew(memory, 100_000)]), []
        yield lambda turn: history.extend(
            agent.run_sync(words("adapter", turn), message_history=history).new_messages()
        )


@contextmanager
def hooks(home):
    from clew.integrations.hooks.responder import Responder

    def take(turn):
        event = {"session_id": "hooked", "hook_event_name": "UserPromptSubmit", "prompt": words("hooks", turn)}
        answer = json.loads(responder.answer("claude-code", event))
        assert answer.keys() <= {"systemMessage", "hookSpecificOutput"}, answer
        return answer.get("systemMessage")

    with closing(Responder(home)) as responder:
        yield take


@contextmanager
def mcp(home):
    import anyio
    from mcp import Client

    from clew.integrations.mcp_server import mcp_server

    async def take(turn):
        note = {"text": f"Marker turn-{turn} of mcp.", "path": f"notes/turns/{turn}.md"}
        async with Client(server) as client:
            results = [await client.call_tool(*call) for call in (("remember", note), ("recall", {"query": "deploy"}))]
        return " ".join(result.content[0].text for result in results if result.is_error)

    with Memory(home) as memory:
        server = mcp_server(memory)
        yield lambda turn: anyio.run(take, turn)


DOORS = {door.__name__: door for door in (proxy, adapter, hooks, mcp)}


@contextmanager
def torn(home):
    for file in home.glob("runs/*.jsonl"):
        breaking.tear(file)
    yield


@contextmanager
def corrupt(home):
    """Each file is replaced: one that is cut short while a process has it mapped ends that process, in any program."""
    for file in breaking.cache_files(home):
        (draft := home / "garbage").write_bytes(breaking.DAMAGE["garbage"](b"." * file.stat().st_size))
        os.replace(draft, file)  # noqa: PTH105
    yield


def trial(door, home, fault, cause, logged):
    """Two turns before a fault, two during it and two after it. Returns what went wrong; a failed call raises."""
    with DOORS[door](home) as take:
        told = [take(0), take(1)]
        with fault:
            told += [take(2), take(3)]
        told += [take(4), take(5)]
    said = " ".join(filter(None, told)) + ("" if door == "hooks" else logged())  # a hook has no terminal
    steps = [
        record for file in home.glob("runs/*.jsonl") for record in read_trace_file(file) if isinstance(record, Step)
    ]
    kept = [step.text for step in steps] + [file.read_text() for file in home.glob("library/notes/turns/*.md")]
    counts = [sum(f"turn-{turn} of {door}" in text for text in kept) for turn in range(6)]
    # A history is sent again, so the turns that could not be written are made up. A hook's event comes only once.
    may_miss = cause in ("is read-only", "the disk is full") and door in ("hooks", "mcp")
    wrong = [] if counts == [1] * 6 or (may_miss and counts == [1, 1, 0, 0, 1, 1]) else [f"turns are kept {counts}"]
    tellings = sum(cause in message for message in filter(None, told))  # one may name several caches
    wrong += ["the user hears of it at every step"] * (door == "hooks" and tellings > 1)
    is_met = (door, cause) != ("mcp", "half a record")  # it writes no trace
    return wrong + ([f"nobody was told that {cause}: {said[:300]}"] if is_met and cause not in said else [])
