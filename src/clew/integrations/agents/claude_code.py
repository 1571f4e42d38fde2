"""The adapter for Claude Code."""

from dataclasses import replace
from typing import Any

from clew.formats.recording import said
from clew.formats.source import Object, mapping, text
from clew.formats.transcripts import claude_code
from clew.integrations.agents.agent import Agent, CallContext, HookEvent, call_ids, other_calls

_FAILURE = "PostToolUseFailure"


class ClaudeCode(Agent):
    name, title = "claude-code", "Claude Code"
    kinds = {**Agent.kinds, _FAILURE: "result"}  # noqa: RUF012

    def read_event(self, payload: Object) -> HookEvent | None:
        if payload.get("hook_event_name") == "SubagentStop" and payload.get("agent_type") == "":
            return None  # its own errands, such as writing a summary, end like subagents and have no type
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
