"""The three agents' events, read into one shape."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from clew.errors import ClewError
from clew.formats.gemini import without_hooks
from clew.formats.recording import output, said
from clew.formats.source import Object, dig, mapping, text
from clew.ledger.echoes import without_notes
from clew.ledger.voices import block
from clew.trace.history import digest
from clew.trace.step import call_of
from clew.words import quote

Kind = Literal["start", "compacted", "prompt", "call", "result", "reply", "end"]

_KINDS: dict[str, Kind] = {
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
class Event:
    agent: str
    name: str  # the agent's own for it
    kind: Kind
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


def read_event(agent: str, payload: Object) -> Event | None:
    """None for an event that Clew has no use for."""
    name, session = text(payload.get("hook_event_name")), text(payload.get("session_id"))
    # Claude Code's own errands, such as writing a summary, end like subagents and have no type.
    if (name and name not in _KINDS) or (name == "SubagentStop" and payload.get("agent_type") == ""):
        return None
    if not (name and session):
        raise ClewError(f"the event has no {'session_id' if name else 'hook_event_name'}; is it from {agent}?")
    kind = "compacted" if _KINDS[name] == "start" and payload.get("source") == "compact" else _KINDS[name]
    subagent = text(payload.get("agent_id"))
    return Event(agent, name, kind, f"{session}.{subagent}" if subagent else session, payload)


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
