"""The adapter for Claude Code."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from clew.decoding import Object, dig, from_json, mapping, objects, text
from clew.formats.recording import parts, said
from clew.formats.transcripts import claude_code
from clew.integrations.agents.agent import (
    SIDE_CALLS,
    Agent,
    CallContext,
    Compaction,
    HookEvent,
    ProxiedSession,
    began_in,
    call_ids,
    first_id,
    folder_from,
    other_calls,
    transcripts_in,
)
from clew.integrations.agents.settings import Hooks, McpEntry, SettingsFile, hook_handler
from clew.store.git import repository_of

_FAILURE = "PostToolUseFailure"
_SIDE_OPENINGS = (
    "CRITICAL: Respond with TEXT ONLY",
    "[SUGGESTION MODE",
)  # of its requests for a summary or a suggestion
_USER_FIELD = re.compile(r"user_(\w+?)_account_([\w-]*?)_session_[\w-]+")  # as it was written before it became JSON


class ClaudeCode(Agent):
    name, title, program, protocol = "claude-code", "Claude Code", "claude", "anthropic"
    wrap_variables = {"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"}  # noqa: RUF012 - it then labels its side calls
    kinds = {**Agent.kinds, _FAILURE: "result"}  # noqa: RUF012

    def read_event(self, payload: Object) -> HookEvent | None:
        if payload.get("hook_event_name") == "SubagentStop" and payload.get("agent_type") == "":
            # Its own errands end like subagents, and have no type. Nothing else has its summary until it is too late.
            errand = super().read_event({**payload, "agent_id": None})
            return replace(errand, kind="summary") if errand and self.compaction(errand).summary else None
        event, subagent = super().read_event(payload), payload.get("agent_id")
        if event and subagent and event.transcript.name and not payload.get("agent_transcript_path"):
            return replace(event, transcript=event.transcript.with_suffix("") / f"subagents/agent-{subagent}.jsonl")
        return event

    def result(self, event: HookEvent) -> Any:
        fields = mapping(event.payload.get("tool_response"))
        if event.name == _FAILURE:
            return event.payload.get("error")
        if isinstance(file := fields.get("file"), dict):  # of a picture, it is enough to know which was read
            return file.get("content", f"[{text(fields.get('type'))}]")
        if "filePath" in fields and "structuredPatch" in fields:  # it has the whole file, which the model never sees
            return f"Wrote {text(fields['filePath'])}"
        return super().result(event)

    def failed(self, event: HookEvent) -> bool:
        return event.name == _FAILURE or super().failed(event)

    def context(self, event: HookEvent, last_words: str) -> CallContext:
        messages = [message for run in claude_code.read(event.latest_records()) for message in run.messages]
        own = [event.call["id"]]
        words = next((said(message["content"]) for message in messages if call_ids(message)[:1] == own), "")
        return CallContext(words, None, list(other_calls(event, messages)))  # a refused call raises no event

    def compaction(self, event: HookEvent) -> Compaction:
        if event.payload.get("agent_type") != "":
            return Compaction()
        # It keeps only this part of the reply, and drops the analysis before it.
        reply = text(event.payload.get("last_assistant_message")).rpartition("</analysis>")[2]
        return Compaction(reply.partition("<summary>")[2].partition("</summary>")[0])

    def proxied_session(self, headers: Mapping[str, str], fields: Object) -> ProxiedSession | None:
        user = from_json(dig(fields, "metadata", "user_id"))
        if not (session := first_id(headers.get("x-claude-code-session-id"), dig(user, "session_id"))):
            return None
        label = headers.get("x-claude-code-request-class")
        aside = label in SIDE_CALLS if label else _looks_aside(fields)
        return ProxiedSession(session, headers.get("x-claude-code-agent-id"), aside)

    def device(self, user_field: Any) -> str | None:
        if not isinstance(user_field, str):
            return None
        described = mapping(from_json(user_field)) if user_field.startswith("{") else {}
        if described.keys() >= {"device_id", "session_id"} and "user_id" not in described:
            return text(described["device_id"]) + text(described.get("account_uuid"))
        return found[1] + found[2] if (found := _USER_FIELD.fullmatch(user_field)) else None

    def settings_files(self, project: Path | None) -> list[SettingsFile]:
        """Return files that are not shared with teammates, as a project's `settings.json` and `.mcp.json` are."""
        hooks = Hooks(self.name, {event: hook_handler(self.name, seconds) for event, seconds in self.events.items()})
        settings = project / ".claude" / "settings.local.json" if project else _home() / "settings.json"
        if project and (repository := repository_of(project)):  # it has one list of servers for all the worktrees
            project = repository.root if repository.main == repository.git else repository.main
        server = McpEntry(
            ("projects", project.as_posix(), "mcpServers") if project else ("mcpServers",), {"type": "stdio"}
        )
        state = folder_from("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"
        return [SettingsFile(settings, [hooks], strict=True), SettingsFile(state, [server], strict=True)]

    def transcripts(self, project: Path) -> Iterator[Path]:
        # The folder's name only narrows the search: /a/b-c and /a/b/c share one, and a long one ends in a hash.
        name = re.sub(r"[^A-Za-z0-9]+", "-", str(project)[:200]).rstrip("-")
        folders = (one for one in _home().glob("projects/*") if re.sub("-+", "-", one.name).startswith(name))
        return (file for file in transcripts_in(folders) if began_in(file, project))


def _looks_aside(fields: Object) -> bool:
    """Return whether a request opens like a side call, or gives the model no tool that the agent would run."""
    asked = next((one for one in reversed(objects(fields["messages"])) if one.get("role") == "user"), {})
    if any(text(part.get("text")).startswith(_SIDE_OPENINGS) for part in parts(asked.get("content"))):
        return True
    return not (fields.get("thread") or any("input_schema" in tool for tool in objects(fields.get("tools"))))


def _home() -> Path:
    return folder_from("CLAUDE_CONFIG_DIR", Path.home() / ".claude")
