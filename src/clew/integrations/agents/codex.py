"""The adapter for Codex."""

import re

from clew.formats.recording import said
from clew.formats.transcripts import codex
from clew.integrations.agents.agent import Agent, CallContext, HookEvent, other_calls

_REFUSED = re.compile(r"apply_patch verification failed|patch rejected|(exec command )?rejected by user")


class Codex(Agent):
    name, title = "codex", "Codex"

    def context(self, event: HookEvent, last_words: str) -> CallContext:
        """Its event has no exit code, and a refused call raises none."""
        records = event.latest_records()
        messages = [message for run in codex.read(records) for message in run.messages]
        refused = [
            [call, {**result, "content": f"Error: {said(result['content'])}"}]
            for call, result in other_calls(event, messages)
            if _REFUSED.match(said(result["content"]))
        ]
        return CallContext(*codex.around(records, event.call["id"]), refused)
