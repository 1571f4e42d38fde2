"""The parsers that fuzz.py tries, each with its samples. A reader gets a mutated sample and a scratch folder."""

import asyncio
import json
import shutil
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import closing, suppress
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import samples
from file_variants import KINDS, TIMES, Kind
from histories import work
from providers import anthropic, responses
from samples import json_lines
from standin import chunks
from transcript_samples import BLOCKS, CHAT, PICTURE, SAMPLES

from clew import ClewError, Memory
from clew.coach.advisor_prompt import read_reply
from clew.decoding import decoded
from clew.formats.history_reader import DIALECTS
from clew.formats.messages import read_message
from clew.formats.recording import recording_of
from clew.formats.transcripts.files import read_recordings
from clew.integrations.agents import AGENTS
from clew.integrations.hooks.responder import Responder
from clew.integrations.install import Installation
from clew.integrations.proxy import bodies
from clew.integrations.proxy.bodies import tapped
from clew.ledger.shell import commands
from clew.library.document import More, decode
from clew.library.entry import read_entry
from clew.library.lessons import read_lesson
from clew.library.refs import body_links, checked_ref, plain_ref, relinked
from clew.recall.ranking import checked_filter
from clew.store.files.runs import FileRuns
from clew.store.overview import look_up, overviews
from clew.store.refs import mentions, short
from clew.store.secrets.masking import mask
from clew.store.store import find_store
from clew.store.trace import Trace
from clew.times import period_in
from clew.upkeep.file_changes import carry_out

WINDOW = 1200  # tokens; small, so that a history is cut and written back


class Target(NamedTuple):
    samples: Sequence[str]
    read: Callable[[bytes, Path], object]


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")  # as an argument on the command line arrives


def _values(data: bytes) -> list[Any]:
    """For a door that takes JSON already decoded."""
    values = []
    for line in data.splitlines():
        with suppress(ValueError, RecursionError):
            values.append(json.loads(line))
    return values


def _file(kind: Kind, data: bytes, folder: Path) -> None:
    (file := folder / kind.file.replace("*", "file")).write_bytes(data)
    kind.read(file)


def transcripts(data: bytes, folder: Path) -> None:
    (file := folder / "run.jsonl").write_bytes(data)
    for recording in read_recordings(file, lambda _: None):
        list(map(read_message, recording.messages))


def history(format: str, data: bytes, folder: Path) -> None:
    """The last line is the provider's answer."""
    *messages, answer = _values(data) or [None]
    with Memory(folder / "store") as memory:
        run = memory.run(WINDOW, archive=False)
        run.compose(messages, format=format if len(data) % 2 else None)
        run.record(answer)
        run.check(messages[len(messages) // 2])


def stream(format: str, data: bytes, _: Path) -> None:
    async def pieces() -> AsyncIterator[bytes]:
        for start in range(0, len(sent), 100):
            yield sent[start : start + 100]

    async def take(response: object) -> None:
        if reply := DIALECTS[format].completion(response).reply:
            read_message(reply)

    async def listen() -> None:
        heard = tapped(pieces(), getattr(bodies, f"{format.title()}Assembly")(), take, lines=format == "ollama")
        assert b"".join([event async for event in heard]) == sent, "the stream was changed"

    sent = data if format == "ollama" else b"".join(b"data: %s\n\n" % line for line in data.splitlines())
    asyncio.run(listen())


def front_matter(data: bytes, _: Path) -> None:
    read_entry("a/b/c.md", data, private=False)
    if not (document := decode(data)).obstacle:
        document.with_fields({"title": "New", "tags": More(["x"]), "created": None}).with_body("Text.").encode()


def links(data: bytes, _: Path) -> None:
    list(body_links(text := decoded(data).text, "a/b/c.md"))
    relinked(text, "a/b/c.md", "d/e/f/c.md", lambda ref: f"moved/{ref}")


def lesson(data: bytes, _: Path) -> None:
    entry = read_entry("lessons/a/b.md", data, private=False)
    try:
        read_lesson(entry)
    except ValueError as error:  # its documented refusal, of which a UnicodeError is no part
        assert type(error) is ValueError, error


def refs(data: bytes, folder: Path) -> None:
    list(mentions(text := _text(data), "run"))
    short(text)
    with suppress(ClewError):  # the store is empty
        look_up(find_store(folder), text)
    plain_ref(checked_ref(text))


def dates(data: bytes, _: Path) -> None:
    period_in(text := _text(data), date(2026, 3, 1), date(2026, 3, 1))
    read_entry("a/b/c.md", b"---\ncreated: %s\n---\n" % data, private=False)
    checked_filter(None, None, text, None)


def masking(data: bytes, _: Path) -> None:
    json.loads(mask(json.dumps({"command": _text(data)})))
    assert mask(masked := mask(_text(data))) == masked, "masking twice gave another text"


def settings_of(agent: Any, place: int, data: bytes, folder: Path) -> None:
    installation = Installation(AGENTS[agent], folder)
    (file := installation.files[place].path).parent.mkdir(exist_ok=True)
    file.write_bytes(data)
    carry_out([change for change in installation.install() if change.file == file])
    installation.uninstall()


def hook(agent: str, data: bytes, folder: Path) -> None:
    with closing(Responder(str(folder / "store"))) as responder:
        for event in _values(data):
            if isinstance(event, dict):
                responder.answer(agent, event)


def trace(data: bytes, folder: Path) -> None:
    (store := find_store(folder / "store")).create()
    FileRuns(store).file("run").write_bytes(data)
    overviews(store)
    recording_of(Trace(store, "run"))
    with Memory(store.home) as memory:
        memory.run(WINDOW, id="run").compose([*_LONG, {"role": "user", "content": "Go on."}])
        memory.recall("files")


_LONG = [*CHAT, *work(14), {"role": "user", "content": "And now?"}]


@cache
def _trace(folder: Path) -> str:
    with Memory(folder) as memory:
        run = memory.run(WINDOW, id="run")
        run.compose([*CHAT[:3], {"role": "assistant", "content": "Taken back."}])
        run.compose(_LONG)
        run.record({"choices": [{"message": CHAT[3]}], "usage": {"prompt_tokens": 500}})
        run.finish(True)
    text = (folder / "runs/run.jsonl").read_text("utf-8")
    shutil.rmtree(folder)
    return text


def all_targets(scratch: Path, real: Sequence[str] = ()) -> dict[str, Target]:
    """`real` are more transcripts."""
    usage, long = {"input_tokens": 9, "output_tokens": 9}, {"role": "user", "content": "And what then? " * 140}
    items = [line["payload"] for line in SAMPLES["codex"] if line["type"] == "response_item"]
    thought = {"role": "assistant", "thinking": "Hm.", "tool_calls": [{"function": {"name": "ls", "arguments": {}}}]}
    histories = {
        "chat": [*CHAT, {"role": "user", "content": [PICTURE]}],
        "anthropic": BLOCKS,
        "responses": items,
        "ollama": [CHAT[0] | {"images": ["AAAA"]}, thought, {"role": "tool", "tool_name": "ls", "content": "a.txt"}],
    }
    answers = {
        "chat": {"choices": [{"message": CHAT[1]}], "usage": {"prompt_tokens": 9}},
        "anthropic": BLOCKS[1] | {"stop_reason": "tool_use", "usage": usage},
        "responses": {"id": "r", "status": "completed", "output": items[1:4], "usage": usage},
        "ollama": {"message": thought, "done": True, "prompt_eval_count": 9},
    }
    chunked = {
        "chat": list(chunks(CHAT[1])),
        "anthropic": list(anthropic.events(answers["anthropic"])),
        "responses": list(responses.events(answers["responses"] | {"output": [items[3]]})),
        "ollama": [{"message": {"content": "Listing."}}, answers["ollama"]],
    }
    used = {"tool_name": "Bash", "tool_use_id": "c1", "tool_input": {"command": "ls -a"}}
    responded = ({"stdout": "a.txt", "exit_code": 1}, {"llmContent": [{"text": "a"}]}, {"file": {"content": "a"}})
    events = [
        {"hook_event_name": "SessionStart", "source": "compact", "model": "m"},
        {"hook_event_name": "UserPromptSubmit", "prompt": "Never list the files."},
        {"hook_event_name": "PreToolUse", **used},
        *({"hook_event_name": "PostToolUse", **used, "tool_response": response} for response in responded),
        {"hook_event_name": "SubagentStop", "agent_id": "a", "last_assistant_message": "One."},
    ]
    hooked = [json_lines([event | {"session_id": "s"} for event in events])]
    handlers = {"Stop": [{"matcher": "*", "hooks": [{"type": "command", "command": "clew hook gemini"}]}]}
    settings = json.dumps({"hooks": handlers, "mcpServers": {"clew": {"command": "clew", "args": ["mcp"]}}})
    commented = '{\n  // mine\n  "hooks": {}, /* none */\n  "mcpServers": {"a": {"args": [1, "//"]}}\n}\n'
    tables = ['# mine\n[mcp_servers.clew]\ncommand = "clew"\nargs = ["mcp"]\n[mcp_servers.a]\nx = 1\n']
    tables += ['mcp_servers = { a = { command = "a" } }\n', 'mcp_servers.clew.command = "clew"\n[b]\nc = 1\n']
    script = "sudo A=1 make -j2 'a b' \"c\\\"\" 2>&1 >>log && cat <<'END' | (sort; ls) # done\nwords\nEND\n"
    secrets = "curl -u a:b1 https://u:p@h?token=x1 -H 'Cookie: a=b'\nmysql -pX1; PASSWORD 'abcd' <password>a</password>"
    return {
        "transcripts": Target([*samples.TRANSCRIPTS.values(), *real], transcripts),
        **{
            f"{name} history": Target(
                [json_lines([*sent, long, *sent[1:], long, answers[name]])], partial(history, name)
            )
            for name, sent in histories.items()
        },
        **{f"{name} stream": Target([json_lines(sent)], partial(stream, name)) for name, sent in chunked.items()},
        "front matter": Target([samples.ENTRY, samples.LESSON], front_matter),
        "links": Target([samples.ENTRY], links),
        "lesson": Target([samples.LESSON], lesson),
        "shell": Target([script], lambda data, _: commands(_text(data))),
        "coach's reply": Target(
            ["status [1, 2] Half done.\ndelete #3"], lambda data, _: read_reply(_text(data), "bank")
        ),
        "refs": Target(["run:12#L4-8", "run:note2", "town/places/mill.md"], refs),
        "dates": Target([*TIMES, "two weeks ago", "last May", "2026年3月1日"], dates),
        "masking": Target([secrets], masking),
        "JSON editor": Target([settings, commented], partial(settings_of, "gemini", 0)),
        "TOML editor": Target(tables, partial(settings_of, "codex", 1)),
        **{f"{agent} hook": Target(hooked, partial(hook, agent)) for agent in ("claude-code", "gemini")},
        "trace": Target([_trace(scratch / "traced")], trace),
        **{
            kind.name: Target([kind.text], partial(_file, kind))
            for kind in KINDS
            if kind.file.endswith((".toml", ".txt"))
        },
    }
