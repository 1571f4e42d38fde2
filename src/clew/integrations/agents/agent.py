"""What Clew must know of a coding agent. The defaults are the hook protocol that most agents share.

An agent's transcript may lag, be missing or change its shape, so it only ever adds to what an event says.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from clew.decoding import Object, dig, from_json, mapping, text
from clew.errors import ClewError
from clew.formats.messages import Message
from clew.formats.recording import output
from clew.formats.source import Source
from clew.formats.transcripts.files import RECORDS_TRIED, files_under, may_be_transcript
from clew.integrations.agents.settings import SettingsFile
from clew.integrations.hooks.client import SESSION_END
from clew.ledger.speakers import without_notes
from clew.store.history import digest
from clew.store.project import project_of
from clew.store.refs import ID_LIMIT
from clew.store.secrets.masking import KEYED, mask
from clew.store.step import call_of

TRUST_FOLDER = "Trust the folder if it asks, or it will not run Clew there."
EventKind = Literal["start", "summary", "compacted", "prompt", "call", "result", "reply", "last reply", "end"]

HOOK_SECONDS = 30  # the first event of a session loads Clew, and may meet a cold disk
END_SECONDS = 3  # the most that Codex allows a hook as it closes
TAIL_BYTES, TAIL_LINES = 200_000, 48  # of a transcript, in which the reply that made a call is looked for
COMPACTION_BYTES = 8_000_000  # of a transcript, in which a compaction is looked for; all that it kept follows it
MESSAGES_READ = 12  # of those, the latest, among which a call that raised no event is looked for
SIDE_CALLS = ("auxiliary", "compaction", "prewarm", "memory", "thread_title")  # as agents label their requests


@dataclass(frozen=True)
class HookEvent:
    name: str  # the agent's own name for it
    kind: EventKind
    run: str
    transcript: Path
    payload: Object

    @property
    def call(self) -> Object:
        """The tool call. Where the agent gives it no id, one is made that two hooks for the same event agree on."""
        name, arguments = text(self.payload.get("tool_name")), text(self.payload.get("tool_input")) or "{}"
        id = text(self.payload.get("tool_use_id")) or "call_" + digest(json.dumps(self.payload, sort_keys=True))
        return call_of(id, name, arguments)

    @property
    def has_transcript(self) -> bool:
        return os.path.isfile(self.transcript)  # noqa: PTH113 - pathlib raises for a name that is too long

    def transcript_end(self, size: int) -> bytes:
        with suppress(OSError), (self.transcript if self.has_transcript else Path(os.devnull)).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
            return file.read(size)
        return b""

    def records_up_to(self, marker: str, count: int) -> list[Object]:
        """Return the transcript's last record whose JSON has this text, after those before it: so many in all."""
        data = self.transcript_end(COMPACTION_BYTES)
        at = data.rfind(marker.encode())
        lines = data[: data.find(b"\n", at)].rsplit(b"\n", count)[-count:] if at >= 0 else []
        return [mapping(from_json(line)) for line in [*[b""] * count, *lines][-count:]]

    def latest_records(self) -> list[Object]:
        lines = self.transcript_end(TAIL_BYTES).split(b"\n")[-TAIL_LINES:]
        return [record for line in lines if (record := mapping(from_json(line)))]


class CallContext(NamedTuple):
    """What the transcript adds to the event for a call."""

    words: str = ""  # that the agent said with the call
    exit_code: int | None = None
    unreported: Sequence[list[Message]] = ()  # earlier calls, each with its result, that may have raised no event


class Compaction(NamedTuple):
    summary: str = ""
    time: str = ""  # only from an agent that has no event for it


class ProxiedSession(NamedTuple):
    """What an agent's request to a model says of the session that made it."""

    session: str
    subagent: str | None
    aside: bool  # a call beside its work, as for a title or a summary


class Agent:
    name: ClassVar[str]  # as in `clew hook NAME`
    title: ClassVar[str]
    program: ClassVar[str]
    protocol: ClassVar[str] = ""  # of its requests to a model, if the proxy speaks it
    wrap_variables: ClassVar[Mapping[str, str]] = {}  # `clew wrap` sets them for any command, which may start it
    warns_before_call: ClassVar[bool] = True  # whether it shows the model what a hook says before a call
    kinds: ClassVar[Mapping[str, EventKind]] = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "call",
        "PostToolUse": "result",
        "SubagentStart": "start",
        "SubagentStop": "last reply",
        "Stop": "reply",
        SESSION_END: "end",
    }

    @property
    def events(self) -> dict[str, int]:
        """The events that Clew's hook is registered for, each with its timeout in seconds."""
        return {name: HOOK_SECONDS for name in self.kinds if name != SESSION_END} | {SESSION_END: END_SECONDS}

    def read_event(self, payload: Object) -> HookEvent | None:
        """Return the event, or None if Clew has no use for it."""
        name, session = text(payload.get("hook_event_name")), text(payload.get("session_id"))
        if name and name not in self.kinds:
            return None
        if not (name and session):
            missing = "session_id" if name else "hook_event_name"
            raise ClewError(f"the event has no {missing}; is it from {self.name}?")
        kind = "compacted" if self.kinds[name] == "start" and payload.get("source") == "compact" else self.kinds[name]
        subagent = text(payload.get("agent_id"))
        transcript = Path(text(payload.get("agent_transcript_path") or payload.get("transcript_path")))
        return HookEvent(name, kind, f"{session}.{subagent}" if subagent else session, transcript, payload)

    def words(self, event: HookEvent) -> str:
        """Return the text of a prompt or a reply."""
        field = "prompt" if event.kind == "prompt" else "last_assistant_message"
        return without_notes(text(event.payload.get(field))).strip()

    def result(self, event: HookEvent) -> Any:
        """Return a call's result, as near as can be to what the model is shown."""
        response = event.payload.get("tool_response")
        fields = mapping(response)
        if "stdout" in fields or "stderr" in fields:
            streams = [text(fields.get(name)).rstrip("\n") for name in ("stdout", "stderr")]
            code = fields.get("exit_code") or fields.get("exitCode")
            return "\n".join(filter(None, [f"Exit code {code}" if code else "", *streams]))
        content = fields["content"] if isinstance(fields.get("content"), list | str) else response
        return output(content) if response else ""

    def failed(self, event: HookEvent) -> bool:
        return bool(dig(event.payload, "tool_response", "isError"))

    def context(self, event: HookEvent, last_words: str) -> CallContext:
        """Return what the transcript adds. `last_words` are the agent's latest that the run has already."""
        return CallContext()

    def compaction(self, event: HookEvent) -> Compaction:
        """Return what an event or the transcript shows of the latest time that the agent compacted its history."""
        return Compaction()

    def answer(self, event: HookEvent, words: str) -> Object:
        """Return the JSON that shows these words to the model. It never approves a call: only the user may."""
        return {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": words}}

    def denial(self, event: HookEvent, reason: str) -> Object:
        """Return the JSON that stops a call."""
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": event.name, **decision}}

    def wrap_options(self, base_url: str) -> list[str]:
        """Return the options that point its program at a proxy, if no variable does."""
        return []

    def proxied_session(self, headers: Mapping[str, str], fields: Object) -> ProxiedSession | None:
        """Return the session that a request in its protocol names, by the ids that its hooks give."""
        return None

    def device(self, user_field: Any) -> str | None:
        """Return the device and the account, if a request's field for the user is this agent's own."""
        return None

    def settings_files(self, project: Path | None) -> list[SettingsFile]:
        """Return the files that `clew install` edits for a project, or with None for the user. The first has hooks."""
        raise NotImplementedError

    def approvals(self, project: Path | None) -> list[str]:
        """List what the person must allow in the agent after an install."""
        return [TRUST_FOLDER] if project else []

    def transcripts(self, project: Path) -> Iterator[Path]:
        """Find the transcripts of the sessions that began in a project."""
        raise NotImplementedError


def first_id(*ids: Any) -> str | None:
    """Return the first of these that can be a run's id."""
    usable = (id.strip() for id in ids if isinstance(id, str) and id.isprintable() and len(id) <= ID_LIMIT)
    return next((mask(id, KEYED) for id in usable if id), None)  # the store masks the other kinds


def other_calls(event: HookEvent, messages: list[Message]) -> Iterator[list[Message]]:
    """Yield each of the latest calls but the event's own, with its result."""
    messages, own = messages[-MESSAGES_READ:], event.call["id"]
    results = {message["tool_call_id"]: message for message in messages if message["role"] == "tool"}
    for reply in messages:
        for number, call in enumerate(reply.get("tool_calls", [])):
            if call["id"] != own and (result := results.get(call["id"])):
                words = "" if number else reply["content"]
                yield [{"role": "assistant", "content": words, "tool_calls": [call]}, result]


def call_ids(message: Message) -> list[str]:
    return [call["id"] for call in message.get("tool_calls", [])]


def folder_from(variable: str, otherwise: Path) -> Path:
    return Path(os.environ.get(variable) or otherwise).expanduser().absolute()


def transcripts_in(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in filter(Path.is_dir, sorted(folders)):
        yield from filter(may_be_transcript, files_under(folder))


def began_in(transcript: Path, project: Path) -> bool:
    with suppress(ClewError):
        for record in islice(Source(transcript, lambda _: None), RECORDS_TRIED):
            if folder := text(record.get("cwd") or dig(record, "payload", "cwd")):
                return belongs_to(folder, project)
    return False


def belongs_to(folder: str, project: Path) -> bool:
    """Return whether a folder lies in a project. A repository or a store further down is another project."""
    with suppress(OSError, ValueError, RuntimeError):
        if Path(folder).is_absolute() and (real := Path(folder).resolve()).is_relative_to(project):
            return project not in Path(project_of(str(real)) or project).parents
    return False
