"""A step: one message, in parts that no single protocol owns."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

from clew.decoding import load_json
from clew.words import encodable

PROMPT_ROLES = ("system", "developer")
IS_ERROR = "is_error"  # a field of a tool's message, with its provider's flag
FROM_AGENT = "from_agent"  # a field of a user message that another agent sent
# By the names that other formats give them. A role that is not listed keeps its name, and is never the user.
_ROLES = {
    **{role: role for role in (*PROMPT_ROLES, "user", "assistant", "tool")},
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("ai", "gpt", "chatgpt", "claude", "model", "llm", "bot", "chatbot", "agent"), "assistant"),
}


class Tagged(Struct, frozen=True, omit_defaults=True):
    """Stored as a JSON object whose `type` is its tag, which never changes."""


class Text(Tagged, frozen=True, tag="text"):
    text: str


class Reasoning(Tagged, frozen=True, tag="reasoning"):
    text: str


class Call(Tagged, frozen=True, tag="call"):
    id: str
    name: str
    arguments: str

    @property
    def text(self) -> str:
        return "\n".join([f"{self.name}:", *(f"{name}: {value}" if name else value for name, value in self.values())])

    def values(self) -> list[tuple[str, str]]:
        """Return each argument's name and text, with nesting flattened."""
        return list(_values(self.arguments))


class ToolResult(Tagged, frozen=True, tag="result"):
    call_id: str
    text: str


class Media(Tagged, frozen=True, tag="media"):
    """An image, a sound, a file, or a part of a kind that Clew does not know, as it was sent."""

    kind: str
    data: Any


Part = Text | Reasoning | Call | ToolResult | Media


class Step(Tagged, frozen=True, tag="step"):
    ref: str
    role: str
    parts: tuple[Part, ...]
    key: str  # a digest of the masked content, by which a resent message is known
    time: str = ""
    name: str | None = None
    extra: dict[str, Any] | None = None  # the message's other fields
    forgotten: bool = False  # if so, this is a tombstone: the step's place and key, without its words
    hooked: bool = False  # a hook reported it, so the agent's transcript words it differently
    reply_id: str = ""  # the provider's, by which a later request may go on from this reply
    relayed: bool = False  # it has the user's role, but came where the result of the agent's call was due

    def __post_init__(self) -> None:
        """Give the role Clew's name. That is done here, so that keys do not change and older traces read alike."""
        force_setattr(self, "role", role_named(self.role))

    @property
    def text(self) -> str:
        """What was said or returned, without calls or reasoning."""
        return "\n".join(part.text for part in self.parts if isinstance(part, Text | ToolResult))

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if isinstance(part, Call)]

    @property
    def failed(self) -> bool | None:
        """Whether its provider flagged this result as an error. None if it did not say."""
        flag = (self.extra or {}).get(IS_ERROR)
        return flag if isinstance(flag, bool) else None

    @property
    def full_text(self) -> str:
        """The text, followed by each call with its arguments."""
        return "\n".join(filter(None, [self.text, *(call.text for call in self.calls)]))


def role_named(name: str) -> str:
    """Return Clew's name for a role, such as "assistant" for "AI"."""
    return _ROLES.get(name.strip().lower(), name)


def call_of(id: str, name: str, arguments: object) -> dict[str, Any]:
    """Return a tool call as Chat Completions spells it."""
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


@lru_cache(maxsize=16)  # the ledger, the window and each cue read the latest calls
def _values(arguments: str) -> tuple[tuple[str, str], ...]:
    try:
        return tuple(_leaves("", load_json(arguments)))
    except (ValueError, RecursionError):  # flattening takes more of the stack than parsing
        return (("", arguments),)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(name, item)
    else:
        yield name, encodable(value) if isinstance(value, str) else json.dumps(value)
