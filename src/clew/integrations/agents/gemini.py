"""The adapter for Gemini CLI."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from clew.decoding import Object, dig, mapping, objects, text
from clew.formats.recording import said
from clew.formats.transcripts import gemini
from clew.integrations.agents.agent import (
    TRUST_FOLDER,
    Agent,
    CallContext,
    Compaction,
    HookEvent,
    belongs_to,
    folder_from,
    transcripts_in,
)
from clew.integrations.agents.settings import NAME, Hooks, McpEntry, SettingsFile, hook_handler
from clew.ledger.speakers import without_notes
from clew.times import iso
from clew.words import squeeze

_NO_REPLY = "[no response text]"
_STATUS = re.compile(r"^Exit Code: (-?[1-9]\d*)$", re.MULTILINE)
_WRAPPING = re.compile(
    r"\A(<untrusted_context>\n)?(Output: )?|(\nExit Code: \S+)?(\nProcess Group PGID: \S+)?(\n</untrusted_context>)?\Z"
)


class Gemini(Agent):
    name, title, program = "gemini", "Gemini CLI", "gemini"
    warns_before_call = False
    kinds = {  # noqa: RUF012
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "BeforeTool": "call",
        "AfterTool": "result",
        "AfterAgent": "reply",
        "SessionEnd": "end",
    }

    def read_event(self, payload: Object) -> HookEvent | None:
        # It reports a subagent's calls as the session's. While one works, only its own transcript grows.
        event = super().read_event(payload)
        if event and event.has_transcript and payload.get("tool_name") not in (None, "invoke_agent"):
            with suppress(OSError, ValueError):
                subagents = (event.transcript.parent / event.run).glob("*.jsonl")
                newest = max(subagents, key=lambda file: file.stat().st_mtime)
                if newest.stat().st_mtime > event.transcript.stat().st_mtime:
                    return replace(event, run=f"{event.run}.{newest.stem}", transcript=newest)
        return event

    def words(self, event: HookEvent) -> str:
        reply = without_notes(text(event.payload.get("prompt_response"))) if event.kind == "reply" else ""
        words = gemini.without_hooks(reply or super().words(event)).strip()
        # It joins all of a turn's replies, and the earlier ones were recorded with their calls.
        if event.kind == "reply" and (last := _last_reply(event)).strip() and squeeze(last) in squeeze(words):
            return last
        return "" if words == _NO_REPLY else words

    def result(self, event: HookEvent) -> Any:
        response = mapping(event.payload.get("tool_response"))
        if "llmContent" not in response:
            return super().result(event)
        pieces = content if isinstance(content := response["llmContent"], list) else [content]
        shown = "\n".join(piece if isinstance(piece, str) else text(dig(piece, "text")) for piece in pieces if piece)
        shown = shown or text(dig(response, "error", "message"))
        status = _STATUS.search(shown[-400:])  # it stands at the end, and Clew reads it at the start
        return (f"Exit code {status[1]}\n" if status else "") + _WRAPPING.sub("", shown)

    def failed(self, event: HookEvent) -> bool:
        return bool(dig(event.payload, "tool_response", "error")) or super().failed(event)

    def context(self, event: HookEvent, last_words: str) -> CallContext:
        # Its calls have no ids, so only the run shows which of them was a reply's first.
        return CallContext("" if (words := _last_reply(event)) == last_words else words)

    def compaction(self, event: HookEvent) -> Compaction:
        # Its PreCompress event comes before every request, and so tells nothing.
        before, record = event.records_up_to(f'"{gemini.ACKNOWLEDGED}"', 2)
        if gemini.is_acknowledgement(record):
            return Compaction(said(before.get("content")), iso(record.get("timestamp")))
        kept = objects(dig(record, "$set", "messages"))
        summaries = (said(one.get("content")) for one, then in pairwise(kept) if gemini.is_acknowledgement(then))
        return Compaction(next(summaries, ""), iso(dig(record, "$set", "lastUpdated"))) if kept else Compaction()

    def denial(self, event: HookEvent, reason: str) -> Object:
        return {"decision": "deny", "reason": reason}

    def settings_files(self, project: Path | None) -> list[SettingsFile]:
        handlers = {
            event: hook_handler(self.name, 1000 * seconds, powershell=True) | {"name": NAME}
            for event, seconds in self.events.items()
        }
        file = (project / ".gemini" if project else _home()) / "settings.json"
        return [SettingsFile(file, [Hooks(self.name, handlers), McpEntry(("mcpServers",), {})])]

    def approvals(self, project: Path | None) -> list[str]:
        return [TRUST_FOLDER]

    def transcripts(self, project: Path) -> Iterator[Path]:
        return transcripts_in(folder / "chats" for folder in _home().glob("tmp/*") if _is_for(folder, project))


def _last_reply(event: HookEvent) -> str:
    replies = (record for record in reversed(event.latest_records()) if record.get("type") == "gemini")
    return said(next(replies, {}).get("content"))


def _home() -> Path:
    return folder_from("GEMINI_CLI_HOME", Path.home()) / ".gemini"


def _is_for(folder: Path, project: Path) -> bool:
    with suppress(OSError, ValueError):
        return belongs_to((folder / ".project_root").read_text(encoding="utf-8").strip(), project)
    return folder.name == hashlib.sha256(os.fsencode(project)).hexdigest()  # as its earlier versions named it
