"""What Clew must know of a coding agent. Each agent's adapter overrides what differs."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple

from clew.errors import ClewError
from clew.formats.messages import Message
from clew.formats.recording import output, said
from clew.formats.source import Object, dig, from_json, mapping, text
from clew.formats.transcripts import claude_code, codex, gemini
from clew.formats.transcripts.files import read_recordings
from clew.formats.transcripts.gemini import without_hooks
from clew.ledger.speakers import block, is_preamble, without_notes
from clew.store.history import digest
from clew.store.step import PROMPT_ROLES, call_of
from clew.times import iso
from clew.words import quote

EventKind = Literal["start", "compacted", "prompt", "call", "result", "reply", "end"]

_KINDS: dict[str, EventKind] = {
    "SessionStart": "start",
    "SubagentStart": "start",
    "UserPromptSubmit": "prompt",
    "BeforeAgent": "prompt",
    "PreToolUse": "call",
    "BeforeTool": "call",
    "PostToolUse": "result",
    "PostToolUseFailure": "result",
    "AfterTool": "result",
    "Stop": "reply",
    "SubagentStop": "reply",
    "AfterAgent": "reply",
    "SessionEnd": "end",
}
_OWN_TOOL = re.compile(r"mcp_+(plugin_\w+_)?clew_")
_OWN_COMMAND = re.compile(r"\s*(\S*/)?clew (recall|ask|show)\b[^;&\n]*$")
_NO_REPLY = "[no response text]"  # Gemini CLI's
_GEMINI_STATUS = re.compile(r"^Exit Code: (-?[1-9]\d*)$", re.MULTILINE)
_GEMINI_WRAPPING = re.compile(
    r"\A(<untrusted_context>\n)?(Output: )?|(\nExit Code: \S+)?(\nProcess Group PGID: \S+)?(\n</untrusted_context>)?\Z"
)


@dataclass(frozen=True)
class HookEvent:
    agent: str
    name: str  # the agent's own for it
    kind: EventKind
    run: str
    payload: Object

    @property
    def is_delegated(self) -> bool:
        return bool(self.payload.get("agent_id"))

    @property
    def model(self) -> str | None:
        return model if isinstance(model := self.payload.get("model"), str) else None

    @property
    def words(self) -> str:
        """Of a prompt or a reply. Gemini CLI may put a hook's own words in front of a prompt."""
        fields = ["prompt"] if self.kind == "prompt" else ["last_assistant_message", "prompt_response"]
        words = without_hooks(without_notes(text(next(filter(None, map(self.payload.get, fields)), None)))).strip()
        return "" if words == _NO_REPLY else words

    @property
    def call(self) -> Object:
        """Gemini CLI gives no id, so one is made that two hooks for the same event agree on."""
        name, arguments = text(self.payload.get("tool_name")), text(self.payload.get("tool_input")) or "{}"
        id = text(self.payload.get("tool_use_id")) or "call_" + digest(json.dumps(self.payload, sort_keys=True))
        return call_of(id, name, arguments)

    @property
    def failed(self) -> bool:
        response = self.payload.get("tool_response")
        flags = (dig(response, "error") if self.agent == "gemini" else None, dig(response, "isError"))
        return self.name == "PostToolUseFailure" or any(flags)

    @property
    def result(self) -> Any:
        """As near as can be to what the model is shown. What memory itself returned is marked as no evidence."""
        content = self.payload.get("error") if self.name == "PostToolUseFailure" else _shown(self.payload)
        command = text(dig(self.payload, "tool_input", "command"))
        if _OWN_TOOL.match(text(self.payload.get("tool_name"))) or _OWN_COMMAND.match(command):
            return block("note", quote(said(content))) if without_notes(said(content)).strip() else content
        return content


def read_event(agent: str, payload: Object) -> HookEvent | None:
    """None for an event that Clew has no use for."""
    name, session = text(payload.get("hook_event_name")), text(payload.get("session_id"))
    # Claude Code's own errands, such as writing a summary, end like subagents and have no type.
    if (name and name not in _KINDS) or (name == "SubagentStop" and payload.get("agent_type") == ""):
        return None
    if not (name and session):
        raise ClewError(f"the event has no {'session_id' if name else 'hook_event_name'}; is it from {agent}?")
    kind = "compacted" if _KINDS[name] == "start" and payload.get("source") == "compact" else _KINDS[name]
    subagent = text(payload.get("agent_id"))
    return HookEvent(agent, name, kind, f"{session}.{subagent}" if subagent else session, payload)


def _shown(payload: Object) -> Any:
    response = payload.get("tool_response")
    fields = mapping(response)
    if "llmContent" in fields:
        return _from_gemini(fields)
    if "stdout" in fields or "stderr" in fields:
        streams = [text(fields.get(name)).rstrip("\n") for name in ("stdout", "stderr")]
        code = fields.get("exit_code") or fields.get("exitCode")
        return "\n".join(filter(None, [f"Exit code {code}" if code else "", *streams]))
    if isinstance(file := fields.get("file"), dict):  # of a picture, it is enough to know which was read
        return file.get("content", f"[{text(fields.get('type'))}]")
    if (
        "filePath" in fields and "structuredPatch" in fields
    ):  # an edit comes with the whole file, which the model never sees
        return f"Wrote {text(fields['filePath'])}"
    return output(fields["content"] if isinstance(fields.get("content"), list | str) else response) if response else ""


def _from_gemini(response: Object) -> str:
    content = response["llmContent"]
    pieces = content if isinstance(content, list) else [content]
    shown = "\n".join(piece if isinstance(piece, str) else text(dig(piece, "text")) for piece in pieces if piece)
    shown = shown or text(dig(response, "error", "message"))
    # Failure is told from the start of a result, and Gemini CLI gives the status at its end.
    status = _GEMINI_STATUS.search(shown[-400:])
    return (f"Exit code {status[1]}\n" if status else "") + _GEMINI_WRAPPING.sub("", shown)


TAIL_BYTES, TAIL_LINES = 200_000, 48  # in which the reply that made a call is looked for
SNAPSHOT_BYTES = 8_000_000  # and a compaction, after which Gemini CLI writes again all that it kept
MESSAGES_READ = 12  # of those, the latest, among which a call that raised no event is looked for
_REFUSED = re.compile(r"apply_patch verification failed|patch rejected|(exec command )?rejected by user")  # by Codex


def earlier(event: HookEvent) -> list[Message]:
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


def lately(event: HookEvent) -> Lately:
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


def compacted(event: HookEvent) -> str:
    """When Gemini CLI last compacted. Its PreCompress comes before every request, and so tells nothing."""
    data = _end(event, SNAPSHOT_BYTES)
    at = data.rfind(f'"{gemini.ACKNOWLEDGED}"'.encode())
    line = data[data.rfind(b"\n", 0, at) + 1 : data.find(b"\n", at)] if at >= 0 else b""
    record = mapping(from_json(line))
    if gemini.is_acknowledgement(record):
        return iso(record.get("timestamp"))
    return iso(dig(record, "$set", "lastUpdated")) if dig(record, "$set", "messages") else ""


def attributed(event: HookEvent) -> HookEvent:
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


def _tail(event: HookEvent) -> list[Object]:
    lines = _end(event, TAIL_BYTES).split(b"\n")[-TAIL_LINES:]
    return [record for line in lines if (record := mapping(from_json(line)))]


def _end(event: HookEvent, size: int) -> bytes:
    with suppress(OSError), (_path(event) or Path(os.devnull)).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
        return file.read(size)
    return b""


def _path(event: HookEvent) -> Path | None:
    payload = event.payload
    path = Path(text(payload.get("agent_transcript_path") or payload.get("transcript_path")))
    if event.agent == "claude-code" and event.is_delegated and path.name and not payload.get("agent_transcript_path"):
        path = path.with_suffix("") / "subagents" / f"agent-{payload['agent_id']}.jsonl"
    return path if os.path.isfile(path) else None  # noqa: PTH113 - pathlib raises for a name that is too long


def _ids(message: Message) -> list[str]:
    return [call["id"] for call in message.get("tool_calls", [])]
