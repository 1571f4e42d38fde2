"""What a caller gave to be sent, and which dialect it is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, Self

from clew.decoding import mapping
from clew.errors import ClewError
from clew.formats.dialects import anthropic, chat, ollama, responses
from clew.formats.dialects.dialect import Dialect, Piece, Plan, Said, Slot
from clew.formats.messages import Message, as_dict, plain
from clew.formats.recording import joined, parts
from clew.store.step import PROMPT_ROLES

DIALECTS: dict[str, Dialect] = {"chat": chat, "anthropic": anthropic, "responses": responses, "ollama": ollama}
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "redacted_thinking")  # as endings, for a server's own tools
_RESPONSES_PARTS = ("input_text", "output_text", "input_image", "input_file")


def dialect_for(format: str | Dialect | None, history: Sequence[Any], tools: Any = None) -> Dialect:
    """Return the named dialect, else that of the first message or tool which only one dialect would spell so."""
    if format is None:
        return next(filter(None, map(_of_message, history)), None) or _of_tools(tools)
    if isinstance(format, str) and format in DIALECTS:
        return DIALECTS[format]
    if isinstance(format, str) or not hasattr(format, "translate"):
        raise ClewError(f"there is no format {format!r}; use {', '.join(DIALECTS)}")
    return format


def dialect_of_response(response: Any, expected: Dialect) -> Dialect:
    """Plain text looks alike in every dialect, so the answer may be the first to show which it is."""
    if expected not in DIALECTS.values():
        return expected
    body = mapping(as_dict(response))
    marks = {"choices": chat, "output": responses, "stop_reason": anthropic, "message": ollama}
    return next((dialect for mark, dialect in marks.items() if mark in body), chat)


def as_reply(chosen: Any) -> Message:
    """Return a call or a whole reply, in any dialect, as a Chat Completions message."""
    if isinstance(chosen, list):  # a response's output, or its content
        blocks = any(mapping(as_dict(one)).get("type") in ("text", "tool_use") for one in chosen)
        return anthropic.translate(("assistant", chosen)) if blocks else responses.translate(chosen)
    if chosen.get("type") == "tool_use":
        return anthropic.translate(("assistant", [chosen]))
    if dialect := _of_message(chosen):
        return dialect.translate(dialect.split([chosen])[0].content)
    return dict(chosen) if "role" in chosen else {"role": "assistant", "tool_calls": [chosen]}


def _of_message(given: Any) -> Dialect | None:
    message = given if type(given) is dict else mapping(as_dict(given))
    if "tool_call_id" in message and "tool_name" not in message:
        return chat
    if "role" not in message:
        kind = str(message.get("type"))
        return responses if kind == "reasoning" or kind.endswith(("_call", "_output")) else None
    if calls := message.get("tool_calls"):
        call = mapping(as_dict(calls[0])) if isinstance(calls, list) else {}
        untyped = "type" not in call and isinstance(mapping(call.get("function")).get("arguments"), dict)
        if untyped:  # later versions of Ollama give ids, and then only the result tells
            return None if call.get("id") else ollama
        return chat
    if isinstance(content := message.get("content"), list):
        return next(filter(None, map(_of_part, content)), None)
    return ollama if message.get("images") or message.get("thinking") or "tool_name" in message else None


def _of_part(given: Any) -> Dialect | None:
    part = mapping(as_dict(given))
    if str(part.get("type")).endswith(_ANTHROPIC_BLOCKS) or part.keys() & {"signature", "source"}:
        return anthropic
    return responses if part.get("type") in _RESPONSES_PARTS else None


def _of_tools(tools: Any) -> Dialect:
    for tool in map(mapping, tools if isinstance(tools, list) else []):
        if "input_schema" in tool:
            return anthropic
        if tool.get("type") == "function" and "name" in tool:
            return responses
    return chat


_ATTRIBUTION = "x-anthropic-billing-header:"  # Claude Code's first block, which changes and which the model never sees


@dataclass(frozen=True)
class Prompt:
    """Its steps are the system prompt, if there is one, and then the pieces."""

    dialect: Dialect
    history: list[Any]
    pieces: list[Piece]
    system: list[Message]

    @classmethod
    def of(cls, history: Any, system: Any = None, format: str | Dialect | None = None, tools: Any = None) -> Self:
        if not isinstance(history, list | tuple) or not history:
            raise ClewError("messages must be a list with at least one message in it")
        dialect = dialect_for(format, history, tools)
        blocks = [system] if isinstance(system, str) else plain(system)
        texts = (part.get("text", "") for part in parts(blocks))
        rules = joined(text for text in texts if not text.startswith(_ATTRIBUTION))
        return cls(dialect, list(history), dialect.split(history), [{"role": "system", "content": rules}] * bool(rules))

    @property
    def contents(self) -> list[Any]:
        """What each step is made from."""
        return [*self.system, *(self.pieces[i].content for i in self._order)]

    def message(self, step: int) -> Message:
        """Return a step as a Chat Completions message."""
        if step < len(self.system):
            return self.system[step]
        return self.dialect.translate(self.pieces[self._order[step - len(self.system)]].content)

    def view(self, plan: Plan) -> list[Any]:
        """Apply the plan to the history. The system prompt is the caller's to send, and never changes."""
        apart = len(self.system)
        if len(plan) == apart + len(self.pieces) and all(not isinstance(x, Said) and x.is_untouched for x in plan):
            return list(self.history)
        own: list[Slot | Said] = []
        for _, group in groupby(plan[apart:], type):
            items = list(group)
            slots = [x._replace(step=self._order[x.step - apart]) for x in items if isinstance(x, Slot)]
            own += sorted(slots, key=lambda slot: slot.step) or items
        return self.dialect.write(self.pieces, own)

    @cached_property
    def _order(self) -> Sequence[int]:
        """The pieces, with the system messages between two replies ahead of the rest.

        So those that follow the task are kept with it, and the newest step is the one that the model is to answer.
        """
        roles = [piece.role for piece in self.pieces]
        if not any(role in PROMPT_ROLES for role in roles):
            return range(len(roles))
        replies = list(accumulate(role == "assistant" for role in roles))
        return sorted(
            range(len(roles)), key=lambda i: (replies[i], roles[i] != "assistant", roles[i] not in PROMPT_ROLES)
        )
