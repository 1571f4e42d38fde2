"""A live history: which dialect it is in, and reading it into steps at the cost of its new messages alone."""

import re
import threading
import time
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from clew.decoding import mapping
from clew.errors import ClewError
from clew.formats.dialects import anthropic, chat, ollama, responses
from clew.formats.dialects.dialect import Dialect, Piece, Plan, Said, Slot
from clew.formats.messages import Message, as_dict, deeper, plain, read_message
from clew.formats.recording import joined, parts
from clew.store.history import History, Turn
from clew.store.settings import MemoryLimits
from clew.store.step import PROMPT_ROLES, Step

DIALECTS: dict[str, Dialect] = {"chat": chat, "anthropic": anthropic, "responses": responses, "ollama": ollama}
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "redacted_thinking")  # as endings, for a server's own tools
_RESPONSES_PARTS = ("input_text", "output_text", "input_image", "input_file")

_ATTRIBUTION = "x-anthropic-billing-header:"  # Claude Code's first block, which changes and which the model never sees

END_READ = 4000  # characters of a reply, at whose end the call stands
_CALL = re.compile(
    r"""(?:
        ^Action(?:[ ]Input:(?:(?!\n\n).)+|(?:[ ]\d+)?:\s*(?:[\w.-]+[(\[:][^\n]*|[\w.-]+|```.*```))(?:\nPAUSE)?  # ReAct
      | </(?:\w+[_:][\w:]+|invoke|execute|action|search|tool|function|bash|python)>  # as in Cline
      | ^\{\s*"(?:tool|tool_name|action|function|name)"\s*:.{1,2000}\}(?:\s*```)?
      | ^```(?:tool|action|mswea)\w*\n.{1,2000}```
      | \A\s*THOUGHT:.*```
    )\s*\Z""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
# These hand the turn to the user.
_ASKS_USER = re.compile(r"attempt_completion|ask_followup|ask_?user|plan_mode_respond|final[ _]answer", re.IGNORECASE)

MEDIA_BYTES = 500_000  # what a picture is taken to hold, for the bound on memory: a screenshot's base64
LOOK_BACK = (1, 2, 5)  # steps from the end; clients move their cache breakpoints on from the last few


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


def awaits_result(step: Step) -> bool:
    """Whether a step is a reply that ends in a call, so that the next message is a tool's."""
    if step.role != "assistant":
        return False
    if step.calls:
        return not any(_ASKS_USER.search(call.name) for call in step.calls)
    end = step.text[-END_READ:]
    return _CALL.search(end) is not None and not _ASKS_USER.search(end)


class _Seen(NamedTuple):
    dialect: Dialect
    contents: list[Any]  # copies, since callers edit their messages in place
    history: History
    size: int = 0  # bytes
    used: float | None = None  # if the history is a live one


class HistoryReader:
    """Remembers the histories that it read last: comparing a message is far cheaper than masking and hashing it."""

    def __init__(self, limits: MemoryLimits | None = None) -> None:
        self._limits = limits or MemoryLimits()
        self._seen: list[_Seen] = []
        self._lock = threading.Lock()

    def read(self, prompt: Prompt, *, live: bool = False) -> History:
        """Return a prompt's steps. A `live` history will soon come again, a little longer."""
        contents = prompt.contents
        old = self._closest(prompt.dialect, contents)
        known = len(old.contents)
        if grew := contents[:known] == old.contents:
            fresh = [_read(prompt, contents, i) for i in range(known, len(contents))]
            copies = old.contents + [copy for _, copy in fresh]
            history = old.history.extended(_placed(old.history.turns[-1:], [turn for turn, _ in fresh]))
        else:
            same = [i < known and content == old.contents[i] for i, content in enumerate(contents)]
            read = [
                (old.history.turns[i], old.contents[i]) if kept else _read(prompt, contents, i)
                for i, kept in enumerate(same)
            ]
            turns, copies = _placed([], [turn for turn, _ in read]), [copy for _, copy in read]
            grew = turns[:known] == old.history.turns  # only the spelling changed
            history = old.history.extended(turns[known:]) if grew else History().extended(turns)
        letters, digits, symbols, wide, media, *_ = history.size
        size = letters + digits + symbols + wide + media * MEDIA_BYTES
        seen = _Seen(prompt.dialect, copies, history, size, time.monotonic() if live else None)
        with self._lock:
            self._seen = [kept for kept in self._seen if not (grew and kept is old)] + [seen]
            while self._limits.are_passed(len(self._seen), sum(kept.size for kept in self._seen), self._seen[0].used):
                del self._seen[0]
        return history

    def _closest(self, dialect: Dialect, contents: list[Any]) -> _Seen:
        """Return the longest history that one of its last steps shows to be an earlier form of this one."""
        with self._lock:
            seen = [old for old in reversed(self._seen) if old.dialect is dialect]
        for back in LOOK_BACK:
            earlier: list[_Seen] = [
                old
                for old in seen
                if 0 <= (at := len(old.contents) - back) < len(contents) and old.contents[at] == contents[at]
            ]
            if earlier:
                return max(earlier, key=lambda old: len(old.contents))
        return _Seen(dialect, [], History())


def _read(prompt: Prompt, contents: list[Any], step: int) -> tuple[Turn, Any]:
    """Return a step, and a copy of what it is made from."""
    number = step + 1 - len(prompt.system)
    try:
        return read_message(prompt.message(step)), _copy(contents[step])
    except RecursionError:
        raise ClewError(f"message {number} is nested too deeply") from None
    except ClewError as error:
        raise ClewError(f"message {number}: {error}") from None


def _placed(before: list[Turn], turns: list[Turn]) -> list[Turn]:
    """Return these turns, with each user message that stands in the place of a result marked as relayed."""
    placed = list(before)
    for turn in turns:
        relayed = turn.step.role == "user" and bool(placed) and awaits_result(placed[-1].step)
        placed.append(turn if relayed == turn.step.relayed else turn._replace(step=replace(turn.step, relayed=relayed)))
    return placed[len(before) :]


def _copy(value: Any, depth: int = 0) -> Any:
    """Copy a value, so that a later edit shows. Strings, which most values are, cost no call."""
    if isinstance(value, dict | Mapping):
        return {key: item if type(item) is str else _copy(item, deeper(depth)) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy(item, deeper(depth)) for item in value]
    if isinstance(value, tuple):
        return tuple(_copy(item, deeper(depth)) for item in value)
    return deepcopy(value) if hasattr(value, "model_dump") else value
