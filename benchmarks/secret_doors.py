"""Each door, given a secret in every place where it takes text. For planted_secrets.py.

`plant(place)` gives a new secret each time, so that one which is found tells where it went in.
"""

import io
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, types

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from scripted import Scripted, call
from standin import PATIENCE, StandIn

from clew import ClewError, Memory
from clew.integrations.hooks.responder import Responder
from clew.integrations.mcp_server import mcp_server
from clew.integrations.proxy.app import Proxy, ProxyServer
from clew.store.store import find_store
from clew.ui.cli import main
from clew.ui.cli.runs import import_
from clew.ui.viewer.app import Viewer
from clew.window.policy import load_policy

Plant = Callable[[str], str]


def messages(memory: Memory, home: Path, plant: Plant) -> None:
    call_id = plant("call id")
    function = {"name": plant("tool name"), "arguments": json.dumps({"command": plant("argument")})}
    parts = [
        {"type": "text", "text": f"See {plant('text part')}"},
        {"type": "image_url", "image_url": {"url": f"https://shop.example/?q={plant('image address')}"}},
        {"type": "file", "file": {"filename": plant("attachment's name"), "file_data": "data:text/plain;base64,AAAA"}},
        {"type": "other", "other": [plant("unknown part")], plant("field's name"): 1},
        {"type": plant("part's kind")},
    ]
    history = [
        {"role": "system", "content": plant("system prompt")},
        {"role": "user", "content": parts, "name": plant("speaker"), "note": plant("extra field")},
        {"role": plant("role"), "content": "Hello."},
        {"role": "assistant", "reasoning": plant("reasoning"), "tool_calls": [{"id": call_id, "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": f"Error: \x1b[31m{plant('coloured result')}\x1b[0m"},
        {"role": "assistant", "content": f"It is `{plant('reply')}`."},
        {"role": "user", "content": "Go on. " * 1500 + plant("long message") + "\nGo on." * 1500},
    ]
    tools = [{"type": "function", "function": {"name": "bash", "description": plant("tool definition")}}]
    run = memory.run(6000, model=plant("model"))
    run.compose(history, tools=tools)
    run.check({"id": "c", "function": {"name": "bash", "arguments": json.dumps({"command": plant("checked call")})}})
    answer = {"choices": [{"message": {"content": plant("recorded reply")}}], "usage": {"prompt_tokens": 900}}
    run.record({"model": plant("answer's model"), **answer})
    run.shrink(f"This model's maximum context length is 5000 tokens. {plant('error')}")
    run.finish(True)
    for field in ("id", "conversation"):
        with suppress(ClewError):  # not every secret can be an id
            memory.run(**{field: plant(field)}).compose([{"role": "user", "content": f"Named by its {field}."}])


def dialects(memory: Memory, home: Path, plant: Plant) -> None:
    thought = {"type": "thinking", "thinking": plant("thinking"), "signature": "zz"}
    use = {"type": "tool_use", "id": "c1", "name": "bash", "input": {"env": [{"a": plant("input")}]}}
    document = {"type": "document", "source": {"type": "text", "data": plant("document")}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": plant("result")}]}
    turns = [("user", [document]), ("assistant", [thought, use]), ("user", [result])]
    memory.run().compose([{"role": role, "content": blocks} for role, blocks in turns], system=plant("system"))
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": plant("input text")}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": plant("summary")}]},
        {"type": "custom_tool_call", "call_id": "c1", "name": "sh", "input": plant("custom call")},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": plant("output")},
    ]
    (run := memory.run()).compose(items)
    run.record({"id": plant("reply id"), "output": [{"role": "assistant", "content": plant("reply")}]})


def proxy(memory: Memory, home: Path, plant: Plant) -> None:
    with _serving(memory) as (provider, client):
        provider.script = lambda _: {"role": "assistant", "content": plant("streamed reply")}
        for header in ("authorization", "x-clew-run", "x-session-id", "user-agent"):
            body = {"model": plant("model"), "messages": [{"role": "user", "content": plant("message")}]}
            more = {"stream": True, "user": plant("user"), "metadata": {"session_id": plant("metadata")}}
            headers = {header: value} if (value := plant(header)).isprintable() else {}
            client.post("chat/completions", json=body | more, headers=headers, params={"q": plant("query")})


def hooks(memory: Memory, home: Path, plant: Plant) -> None:
    used = {"tool_name": plant("tool name"), "tool_use_id": plant("call id"), "tool_input": {"command": plant("input")}}
    events = {
        "SessionStart": {"model": plant("model")},
        "UserPromptSubmit": {"prompt": plant("prompt")},
        "PreToolUse": used,
        "PostToolUse": used | {"tool_response": {"stdout": plant("stdout"), "stderr": plant("stderr")}},
        "PostToolUseFailure": used | {"tool_use_id": "c2", "error": plant("error")},
        "SubagentStop": {"agent_id": plant("agent id"), "agent_type": "a", "last_assistant_message": "Done."},
        "Stop": {"last_assistant_message": plant("reply")},
    }
    with closing(Responder(str(home))) as responder:
        for session in ("plain", plant("session id")):
            for name, fields in events.items():
                common = {"session_id": session, "hook_event_name": name, "cwd": plant("cwd")}
                responder.answer("claude-code", common | fields)


def library(memory: Memory, home: Path, plant: Plant) -> None:
    fields = {"title": plant("title"), "tags": [plant("tag")], "sources": [plant("source")]}
    memory.remember(f"The shop signs in with {plant('remember')}", "shop/access/signing.md", **fields)
    memory.remember(f"{plant('first words')} opens the vault.")
    added = {"op": "add", "path": "shop/access/deploying.md", "reason": plant("reason"), "text": plant("text")}
    changed = {"op": "update", "path": "shop/access/signing.md", "reason": "more"}
    for operation in (
        added | {"summary": plant("summary")},
        added | {"path": f"shop/access/{plant('path')}.md"},
        changed | {"append": plant("append")},
        changed | {"relations": {"related": [plant("relation")]}},
        changed | {"op": "move", "to": f"shop/old/old-{plant('new path')}.md"},
    ):
        memory.apply([operation])
    with suppress(ClewError):
        waiting = changed | {"path": added["path"], "text": plant("proposal")}
        memory.tools(plant("author"), private=True).call("memory_curate", {"operations": [waiting]})
    memory.recall(f"shop {plant('recall')}")
    memory.ask(f"What does the shop sign in with? {plant('ask')}")


def lessons(memory: Memory, home: Path, plant: Plant) -> None:
    command, error, wish = f"make ship {plant('command')}", plant("error"), plant("preference")
    for _ in range(3):
        history: list[Any] = [{"role": "user", "content": f"Ship the shop. From now on, always use {wish}"}]
        for id, flag, result in (("a", "", f"Error: --env is required {error}"), ("b", " --env test", "shipped")):
            function = {"name": "bash", "arguments": json.dumps({"command": command + flag})}
            history.append({"role": "assistant", "tool_calls": [{"id": id, "function": function}]})
            history.append({"role": "tool", "tool_call_id": id, "content": result})
        memory.add_run(history, id=memory.run().id, success=True)
    memory.learn()


def viewer(memory: Memory, home: Path, plant: Plant) -> None:
    async def edit() -> None:
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1") as client:
            client.headers["authorization"] = "Bearer made-up"
            page = await client.get("/edit", params={"ref": ref})
            form = dict(re.findall(r'name="(key|ref|version)" value="([^"]*)"', page.text))
            typed = {name: plant(name) for name in ("title", "summary", "tags", "text", "reason")}
            if (saved := await client.post("/edit", data=form | typed)).status_code != 303:
                raise AssertionError(f"the edit was not saved: {saved.status_code}")

    ref = memory.remember("The forum is moderated by Ana.", "forum/people/moderation.md").ref
    with closing(Viewer(find_store(home), "made-up")) as app:
        anyio.run(edit)


def mcp(memory: Memory, home: Path, plant: Plant) -> None:
    async def calls() -> None:
        info = types.Implementation(name=f"The editor {plant('client')}", version="1")
        async with Client(mcp_server(memory), client_info=info) as client:
            await client.call_tool("remember", {"text": f"The wiki takes {plant('remember')}"})
            added = {"op": "add", "path": "wiki/access/key.md", "text": plant("curate"), "reason": plant("reason")}
            await client.call_tool("curate", {"operations": [added]})
            for tool, argument in (("recall", "query"), ("ask", "question"), ("show", "ref")):
                await client.call_tool(tool, {argument: plant(tool)})

    anyio.run(calls)


def imports(memory: Memory, home: Path, plant: Plant) -> None:
    def write(name: str, text: str) -> None:
        with suppress(OSError):  # it may be too long
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)

    def name(place: str) -> str:
        return "plain" if "/" in (secret := plant(place)) else secret  # no file's name has a slash

    (folder := home.with_name("imported")).mkdir()
    said = [{"role": "user", "content": plant("message")}, {"role": "assistant", "content": "Noted."}]
    write("run.json", json.dumps({"id": plant("id"), "model": plant("model"), "messages": said}))
    write(f"run-{name('transcript name')}.json", json.dumps(said[::-1]))
    with _quiet():
        import_(folder)
    (folder := home.with_name("notes")).mkdir()
    write("note.md", f"---\nowner: {json.dumps(plant('front matter'))}\n---\n# A note\n\n{plant('note')}\n")
    write(f"{name('note name')}.md", "The mail is sent at noon.")
    write(f"{name('folder name')}/post.md", "The post is fetched at nine.")
    with _quiet():
        import_(folder)


def model_calls(memory: Memory, home: Path, plant: Plant) -> None:
    added = {"op": "add", "path": "mail/access/relay.md", "text": plant("model's entry"), "reason": plant("reason")}
    model = Scripted(call("memory_curate", operations=[added]), plant("reply"), ConnectionError(plant("error")))
    with Memory(home, llm=model) as own:
        own.curate(f"The mail relay takes {plant('material')}")
        with suppress(ClewError):
            own.curate("The mail relay is in Oslo.")
    replies = {"answer": "unknown", "refs": []}, call("memory_search", query=plant("search"))
    with Memory(home, llm=Scripted(*replies, {"answer": plant("answer"), "refs": [added["path"]]})) as own:
        own.ask(f"Why does the mail relay take that, and since when? {plant('question')}")


def trials(memory: Memory, home: Path, plant: Plant) -> None:
    fields = {name: plant(name) for name in ("id", "prompt", "source", "kind")}
    history = [{"role": "user", "content": plant("history")}, {"role": "assistant", "content": "Noted."}]
    task = fields | {"history": history, "answers": [plant("expected")], "data": {"note": plant("data")}}
    home.with_name("tasks.jsonl").write_text(json.dumps(task))
    agent = f"def act(task, trial):\n    print({plant('printed')!r})\n    return {plant('answer')!r}\n"
    home.with_name("agent.py").write_text(agent)
    spec = 'name = "s"\ntasks.search = "tasks.jsonl"\nagent.callable = "agent:act"\noracle.match = "contains"\n'
    home.with_name("spec.toml").write_text(spec)
    with _quiet() as said, suppress(SystemExit):
        main(["compare", str(home.with_name("spec.toml")), "--arms", "none,ranked"])
    if not any(home.glob("workshop/**/result.json")):
        raise AssertionError(f"no trial was run: {said.getvalue()}")


DOORS = (messages, dialects, proxy, hooks, library, lessons, viewer, mcp, imports, model_calls)


@contextmanager
def _serving(memory: Memory) -> Iterator[tuple[StandIn, httpx2.Client]]:
    with StandIn() as provider:
        server = ProxyServer(Proxy(memory, provider.url, 100_000, load_policy("ranked")), 0)
        with server.in_background(), httpx2.Client(base_url=server.url, timeout=PATIENCE, trust_env=False) as client:
            yield provider, client


@contextmanager
def _quiet() -> Iterator[io.StringIO]:
    with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
        yield said
