"""The adapter for Codex."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from clew.decoding import Object, dig, from_json, mapping, text
from clew.formats.recording import said
from clew.formats.transcripts import codex
from clew.integrations.agents.agent import (
    SIDE_CALLS,
    Agent,
    CallContext,
    Compaction,
    HookEvent,
    ProxiedSession,
    began_in,
    first_id,
    folder_from,
    other_calls,
    transcripts_in,
)
from clew.integrations.agents.settings import Hooks, SettingsFile, TomlMcpEntry, hook_handler

STARTUP_SECONDS = 60  # the MCP SDK loads in a second or two, and far more slowly on a busy machine
_REFUSED = re.compile(r"apply_patch verification failed|patch rejected|(exec command )?rejected by user")


class Codex(Agent):
    name, title, program, protocol = "codex", "Codex", "codex", "responses"

    def context(self, event: HookEvent, last_words: str) -> CallContext:
        # Its event has no exit code, and a refused call raises none.
        records = event.latest_records()
        messages = [message for run in codex.read(records) for message in run.messages]
        refused = [
            [call, {**result, "content": f"Error: {said(result['content'])}"}]
            for call, result in other_calls(event, messages)
            if _REFUSED.match(said(result["content"]))
        ]
        return CallContext(*codex.around(records, event.call["id"]), refused)

    def compaction(self, event: HookEvent) -> Compaction:
        [record] = event.records_up_to('"compacted"', 1) if event.kind == "compacted" else [{}]
        # Where its provider made the summary, that is encrypted and this is empty.
        return Compaction(text(dig(record, "payload", "message")) if record.get("type") == "compacted" else "")

    def wrap_options(self, base_url: str) -> list[str]:
        return ["-c", f'openai_base_url="{base_url}"']

    def proxied_session(self, headers: Mapping[str, str], fields: Object) -> ProxiedSession | None:
        if not (thread := first_id(headers.get("thread-id"), headers.get("thread_id"))):
            return None
        turn = mapping(from_json(headers.get("x-codex-turn-metadata")))
        aside = turn.get("request_kind") in SIDE_CALLS or turn.get("thread_source") in SIDE_CALLS
        return ProxiedSession(first_id(headers.get("session-id"), headers.get("session_id")) or thread, thread, aside)

    def settings_files(self, project: Path | None) -> list[SettingsFile]:
        folder = project / ".codex" if project else _home()
        handlers = {event: hook_handler(self.name, seconds, powershell=True) for event, seconds in self.events.items()}
        # Its hooks get the whole environment and its MCP servers nearly none, and both must find the same store.
        variables = ["CLEW_HOME", "CLEW_MODELS", "CLEW_ENCODER", "CLEW_RERANKER", "XDG_CACHE_HOME"]
        server = TomlMcpEntry(("mcp_servers",), {"env_vars": variables, "startup_timeout_sec": STARTUP_SECONDS})
        hooks = SettingsFile(folder / "hooks.json", [Hooks(self.name, handlers)], strict=True)
        return [hooks, SettingsFile(folder / "config.toml", [server])]

    def approvals(self, project: Path | None) -> list[str]:
        hooks = "Open `/hooks` and trust Clew's. Codex skips a new or changed hook until you do."
        return [*super().approvals(project), hooks]

    def transcripts(self, project: Path) -> Iterator[Path]:
        files = transcripts_in([_home() / "sessions", _home() / "archived_sessions"])
        return (file for file in files if began_in(file, project))


def _home() -> Path:
    return folder_from("CODEX_HOME", Path.home() / ".codex")
