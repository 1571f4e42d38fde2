"""What only the agent's own transcript tells. It may lag, be missing or change its shape, so nothing depends on it."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from clew.errors import ClewError
from clew.formats import claude_code, codex, gemini
from clew.formats.files import read_recordings
from clew.formats.openai import Message
from clew.formats.recording import said
from clew.formats.source import Object, dig, from_json, mapping, text
from clew.hooks.payloads import Event
from clew.ledger.voices import is_preamble
from clew.times import iso
from clew.trace.step import PROMPT_ROLES

TAIL_BYTES, TAIL_LINES = 200_000, 48  # in which the reply that made a call is looked for
SNAPSHOT_BYTES = 8_000_000  # and a compaction, after which Gemini CLI writes again all that it kept
MESSAGES_READ = 12  # of those, the latest, among which a call that raised no event is looked for
_REFUSED = re.compile(r"apply_patch verification failed|patch rejected|(exec command )?rejected by user")  # by Codex


def earlier(event: Event) -> list[Message]:
    """What came before an event: in a session that is older than the hooks, or a subagent's task."""
    path, messages = _path(event), list[Message]()
    with suppress(ClewError):
        recordings = list(read_recordings(path, lambda _: None)) if path else []
        messages = next((one.messages for one in recordings if one.id == event.run), [])
    messages = [one for one in messages if one["role"] not in PROMPT_ROLES and not _is_preamble(one)]
    if event.kind in ("call", "result"):
        id = event.call["id"]
        messages = list(takewhile(lambda message: id not in _ids(message), messages))
    while messages and messages[-1]["role"] == ("user" if event.kind == "prompt" else "assistant"):
        messages.pop()  # the event itself, if the transcript has it already
    return messages


class Lately(NamedTuple):
    words: str = ""  # that the agent said with a call
    code: int | None = None  # the call's exit code, which Codex's event lacks
    exchanges: Sequence[list[Message]] = ()  # the calls before it with their results; a refused one raises no event


def lately(event: Event) -> Lately:
    id, records = event.call["id"], _tail(event)
    if event.agent == "gemini":  # it reports every call
        return Lately(next((said(one.get("content")) for one in reversed(records) if one.get("type") == "gemini"), ""))
    reader = codex if event.agent == "codex" else claude_code
    messages = [message for recording in reader.read(records) for message in recording.messages]
    exchanges = [pair for pair in _exchanges(messages[-MESSAGES_READ:]) if _ids(pair[0]) != [id]]
    if event.agent == "codex":
        refused = [pair for pair in exchanges if _REFUSED.match(said(pair[1]["content"]))]
        failures = [[call, {**result, "content": f"Error: {said(result['content'])}"}] for call, result in refused]
        return Lately(*codex.around(records, id), failures)
    return Lately(next((said(one["content"]) for one in messages if _ids(one)[:1] == [id]), ""), None, exchanges)


def compacted(event: Event) -> str:
    """When Gemini CLI last compacted. Its PreCompress comes before every request, and so tells nothing."""
    data = _end(event, SNAPSHOT_BYTES)
    at = data.rfind(f'"{gemini.ACKNOWLEDGED}"'.encode())
    line = data[data.rfind(b"\n", 0, at) + 1 : data.find(b"\n", at)] if at >= 0 else b""
    record = mapping(from_json(line))
    if gemini.is_acknowledgement(record):
        return iso(record.get("timestamp"))
    return iso(dig(record, "$set", "lastUpdated")) if dig(record, "$set", "messages") else ""


def attributed(event: Event) -> Event:
    """Gemini CLI reports a subagent's calls as the session's. While one works, only its own transcript grows."""
    path = _path(event)
    if not path or event.agent != "gemini" or event.payload.get("tool_name") in (None, "invoke_agent"):
        return event
    with suppress(OSError, ValueError):
        newest = max((path.parent / event.run).glob("*.jsonl"), key=lambda file: file.stat().st_mtime)
        if newest.stat().st_mtime > path.stat().st_mtime:
            payload = {**event.payload, "agent_id": newest.stem, "agent_transcript_path": str(newest)}
            return replace(event, run=f"{event.run}.{newest.stem}", payload=payload)
    return event


def _is_preamble(message: Message) -> bool:
    return message["role"] == "user" and is_preamble(said(message["content"]))


def _exchanges(messages: list[Message]) -> Iterator[list[Message]]:
    results = {message["tool_call_id"]: message for message in messages if message["role"] == "tool"}
    for reply in messages:
        for number, call in enumerate(reply.get("tool_calls", [])):
            if result := results.get(call["id"]):
                yield [
                    {"role": "assistant", "content": "" if number else reply["content"], "tool_calls": [call]},
                    result,
                ]


def _tail(event: Event) -> list[Object]:
    lines = _end(event, TAIL_BYTES).split(b"\n")[-TAIL_LINES:]
    return [record for line in lines if (record := mapping(from_json(line)))]


def _end(event: Event, size: int) -> bytes:
    with suppress(OSError), (_path(event) or Path(os.devnull)).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
        return file.read(size)
    return b""


def _path(event: Event) -> Path | None:
    payload = event.payload
    path = Path(text(payload.get("agent_transcript_path") or payload.get("transcript_path")))
    if event.agent == "claude-code" and event.is_delegated and path.name and not payload.get("agent_transcript_path"):
        path = path.with_suffix("") / "subagents" / f"agent-{payload['agent_id']}.jsonl"
    return path if os.path.isfile(path) else None  # noqa: PTH113 - pathlib raises for a name that is too long


def _ids(message: Message) -> list[str]:
    return [call["id"] for call in message.get("tool_calls", [])]
