"""The adapter for Codex."""

import re
from collections.abc import Mapping

from clew.formats.recording import said
from clew.formats.source import Object, from_json, mapping
from clew.formats.transcripts import codex
from clew.integrations.agents.agent import (
    SIDE_CALLS,
    Agent,
    CallContext,
    HookEvent,
    ProxiedSession,
    first_id,
    other_calls,
)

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

    def wrap_options(self, base_url: str) -> list[str]:
        return ["-c", f'openai_base_url="{base_url}"']

    def proxied_session(self, headers: Mapping[str, str], fields: Object) -> ProxiedSession | None:
        if not (thread := first_id(headers.get("thread-id"), headers.get("thread_id"))):
            return None
        turn = mapping(from_json(headers.get("x-codex-turn-metadata")))
        aside = turn.get("request_kind") in SIDE_CALLS or turn.get("thread_source") in SIDE_CALLS
        return ProxiedSession(first_id(headers.get("session-id"), headers.get("session_id")) or thread, thread, aside)
