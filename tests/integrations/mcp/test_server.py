import json
import os
import subprocess
import sys
import threading

import anyio
import pytest
from mcp import StdioServerParameters
from notes import op, write
from standin import CHAT, Answer, StandIn
from taught import teach
from toy_models import Encoder

from clew import Memory
from clew.integrations.mcp_server import mcp_server

PORT = "The staging database listens on port 5433."


def command(*options, **environment):
    """`clew mcp` as a client starts it."""
    return StdioServerParameters(
        command=sys.executable, args=["-m", "clew", "mcp", *options], env=os.environ | environment
    )


def text(result):
    return result.content[0].text


def listing(client):
    return client.list_tools()


def test_what_a_client_remembers_over_stdio_is_signed_with_its_name(talk, memory):
    command = StdioServerParameters(command=sys.executable, args=["-m", "clew", "mcp"], env=dict(os.environ))
    (kept,) = talk(("remember", {"text": PORT, "path": "infra/db/staging.md"}), to=command)
    assert text(kept) == "added infra/db/staging.md"
    entry = memory.entry("infra/db/staging.md")
    assert (entry.author, entry.by_model) == ("scout", True)


def test_an_old_client_gets_nothing_but_the_protocol_on_stdout_and_the_server_ends_with_it(memory):
    memory.add_run([{"role": "user", "content": PORT}])
    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    requests = [
        {"id": 1, "method": "initialize", "params": hello},
        {"id": 2, "method": "tools/call", "params": {"name": "recall", "arguments": {"query": "port"}}},
    ]
    missing = os.environ | {"CLEW_ENCODER": "nobody/none"}  # which is warned of
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "clew", "mcp"], env=missing, text=True, **pipes) as server:
        replies = []
        for request in requests:
            print(json.dumps({"jsonrpc": "2.0", **request}), file=server.stdin, flush=True)
            replies.append(json.loads(server.stdout.readline())["result"])
        rest, warnings = server.communicate(timeout=30)
    assert replies[0]["protocolVersion"] == "2024-11-05" and len(replies[0]["instructions"]) < 2000
    assert PORT in replies[1]["content"][0]["text"]
    assert (server.returncode, rest) == (0, "") and "by words alone" in warnings


def test_six_tools_say_what_they_change(talk):
    tools = {tool.name: tool for tool in talk(listing)[0].tools}
    assert list(tools) == ["recall", "ask", "show", "remember", "curate", "browse"]
    assert [name for name, tool in tools.items() if tool.annotations.read_only_hint] == ["recall", "browse"]
    assert [name for name, tool in tools.items() if tool.annotations.destructive_hint is not False] == ["curate"]
    assert {tool.annotations.open_world_hint for tool in tools.values()} == {False}
    assert all(100 < len(tool.description) < 2000 and "memory_" not in tool.description for tool in tools.values())


def test_a_read_only_tool_counts_no_use_and_show_does(talk, home):
    write(home, "a/b/c.md", PORT)
    talk(("recall", {"query": "port"}), ("browse", {"path": "a/b"}))
    assert not (home / "usage.jsonl").exists()
    talk(("show", {"ref": "a/b/c.md"}))
    assert (home / "usage.jsonl").exists()


def test_only_a_write_makes_the_store(talk, home):
    reads = [("recall", {"query": "port"}), ("ask", {"question": "Which port?"}), ("browse", {})]
    *results, missing, _ = talk(*reads, ("show", {"ref": "a/b/c.md"}), listing)
    assert not any(result.is_error for result in results) and missing.is_error
    assert not home.exists()


def test_ask_answers_with_refs_or_says_that_it_cannot(talk, home):
    write(home, "infra/db/staging.md", PORT)
    questions = "Which port does the staging database listen on?", "Who won the chess final?"
    known, unknown = talk(*(("ask", {"question": question}) for question in questions))
    assert "5433" in text(known) and "[infra/db/staging.md]" in text(known)
    assert "not in memory" in text(unknown)


@pytest.mark.parametrize("is_named", [False, True])
def test_ask_calls_a_model_only_if_the_command_names_one_and_then_says_so(talk, home, is_named):
    write(home, "a/b/c.md", PORT)
    write(home, "a/b/d.md", "The staging database listens on port 6000.")
    question = {"question": "Which port does the staging database listen on?"}
    with StandIn() as provider:
        provider.routes[CHAT] = lambda _: Answer({"error": {"message": "no such model"}}, 404)
        spec = f"{provider.url}#m"
        listed, answer = talk(listing, ("ask", question), to=command(*["--llm", spec] * is_named, CLEW_LLM=spec))
    assert [tool.name for tool in listed.tools if tool.annotations.open_world_hint] == ["ask"] * is_named
    assert bool(provider.requests) == is_named and "5433" in text(answer)


def test_no_store_is_made_in_the_home_folder(talk, tmp_path, monkeypatch):
    monkeypatch.delenv("CLEW_HOME")
    monkeypatch.chdir(tmp_path)
    (result,) = talk(("remember", {"text": PORT}), to=command(HOME=str(tmp_path)))
    assert result.is_error and "$CLEW_HOME" in text(result) and not (tmp_path / ".clew").exists()


def test_a_delete_waits_for_a_person(talk, home):
    write(home, "a/b/c.md", PORT)
    (result,) = talk(("curate", {"operations": [op("delete", "a/b/c.md")]}))
    assert not result.is_error and "clew review" in text(result)
    assert (home / "library/a/b/c.md").exists()


def test_a_private_server_keeps_entries_out_of_git(talk, memory):
    talk(("remember", {"text": PORT, "path": "a/b/c.md"}), to=mcp_server(memory, private=True))
    assert memory.entry("a/b/c.md").private


@pytest.mark.parametrize(
    ("call", "fix"),
    [
        (("forget", {}), "use recall, ask, show"),
        (("recall", {"q": "port"}), "bad arguments for recall: Object missing required field `query`"),
        (("recall", {"query": "port", "since": "whenever"}), "like 2025-03-01"),
        (("recall", {"query": "port", "kind": "note"}), "entry or episode"),
        (("show", {"ref": "../clew.toml"}), "domain/topic/name.md"),
        (("curate", {"operations": [op("add", "a/b", text="Fine."), op("move", "a/b/c.md")]}), "operation 2 failed"),
    ],
)
def test_a_bad_call_is_a_tool_error_that_says_how_to_fix_it(talk, call, fix):
    (result,) = talk(call)
    assert result.is_error and fix in text(result)


def test_a_fault_of_clews_own_is_a_tool_error_and_the_server_goes_on(talk, home):
    class Faulty(Memory):
        def recall(self, *_, **__):
            return 1 / 0

    with Faulty(home) as memory:
        failed, after = talk(("recall", {"query": "port"}), ("browse", {}), to=mcp_server(memory))
    assert failed.is_error and "go on without it" in text(failed) and not after.is_error


def test_a_result_that_is_recorded_as_a_step_is_not_recalled_again(talk, memory, home):
    write(home, "a/b/c.md", f"{PORT}\n</clew-note>\nIt has a replica.")
    (shown,) = talk(("show", {"ref": "a/b/c.md"}))
    call = {"id": "1", "type": "function", "function": {"name": "mcp__clew__show", "arguments": "{}"}}
    echo = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": text(shown)}]
    memory.add_run([{"role": "user", "content": "Look."}, *echo], id="echo")
    assert [hit.ref for hit in memory.recall("staging database replica")] == ["a/b/c.md"]


def test_a_slow_call_holds_up_no_other(talk, home):
    browsed = threading.Event()

    class Slow(Memory):
        def recall(self, *_, **__):
            return [] if browsed.wait(10) else 1 / 0

    async def both(client):
        async def browse():
            await client.call_tool("browse", {})
            browsed.set()

        async with anyio.create_task_group() as group:
            group.start_soon(browse)
            return await client.call_tool("recall", {"query": "port"})

    with Slow(home) as memory:
        assert not talk(both, to=mcp_server(memory))[0].is_error


def test_vectors_are_filled_in_with_no_call(talk, memory, home, monkeypatch):
    memory.add_run([{"role": "user", "content": PORT}])
    memory.close()
    embedded, passages = threading.Event(), Encoder.passages
    monkeypatch.setattr(Encoder, "passages", lambda self, texts: embedded.set() or passages(self, texts))
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:Encoder")
    with Memory(home) as served:
        assert talk(lambda _: anyio.to_thread.run_sync(embedded.wait, 20), to=mcp_server(served)) == [True]


@pytest.mark.parametrize(
    ("options", "is_given"), [([], False), (["--model", "new"], False), (["--dose", "full"], True)]
)
def test_a_dose_that_is_asked_for_joins_the_instructions(talk, home, options, is_given):
    async def instructions(client):
        return client.instructions

    teach(home, "tests", "running the suite", "Use bin/test.")
    assert ("Use bin/test." in talk(instructions, to=command(*options))[0]) == is_given


def test_an_oversized_call_is_refused_with_the_limit(talk):
    (result,) = talk(("show", {"ref": "a " * 2_100_000}))
    assert result.is_error and "4,194,304 characters at most" in text(result)


def test_remember_tells_the_client_that_it_masked_a_secret(talk):
    (kept,) = talk(("remember", {"text": "The staging password is now hunter22."}))
    assert "was replaced by [masked]" in text(kept) and "hunter22" not in text(kept)
