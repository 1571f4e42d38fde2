"""What all the protocols share: requests, answers, refusals and a tokenizer."""

import gzip
import json
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from email.message import Message as Headers
from socket import socket
from typing import Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Message = dict[str, Any]
DECOMPRESS = {"gzip": gzip.decompress, "zstd": zstd.decompress}


@dataclass
class Request:
    method: str
    target: str
    headers: Headers
    body: bytes
    connection: socket
    status: int = 0  # of the answer
    refusal: str = ""
    # A request to a model, whatever its protocol, as a script reads it:
    history: list[Message] = field(default_factory=list)  # as Chat Completions, with what the server holds
    tools: list[str] = field(default_factory=list)
    tokens: int = 0

    @property
    def fields(self) -> dict[str, Any]:
        return json.loads(DECOMPRESS.get(self.headers.get("content-encoding"), bytes)(self.body))

    @property
    def messages(self) -> list[Message]:
        return self.fields["messages"]

    @property
    def text(self) -> str:
        return "\n".join(str(message.get("content") or "") for message in self.history)


@dataclass
class Answer:
    """A body in pieces is streamed, and one that raises ConnectionError is broken off."""

    body: bytes | dict[str, Any] | Iterable[bytes]
    status: int = 200
    headers: list[tuple[str, str]] = field(default_factory=list)


class Refusal(Exception):
    """A 400, which each protocol words in its own way."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


def require(condition: Any, message: str, code: str | None = None) -> None:
    if not condition:
        raise Refusal(message, code)


def count_text(text: str) -> int:
    """A tokenizer of its own, so that Clew has rates to learn."""
    return len(re.findall(r"[A-Za-z]{1,6}|\d{1,3}|\S", text))


def count_tokens(messages: list[Message], tools: Any = None) -> int:
    texts = [json.dumps(tools or "")]
    for message in messages:
        texts += [
            str(message.get("content") or ""),
            *(str(call["function"]) for call in message.get("tool_calls") or []),
        ]
    return 4 * len(messages) + count_text(" ".join(texts))


def text_of(content: Any) -> str:
    """The text of a string, or of a list of parts."""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content or [] if "text" in part)


def tool_call(id: str, name: str, arguments: Any) -> Message:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def calls_of(reply: Message) -> list[tuple[str, str, Any]]:
    """The id, name and arguments of each call."""
    calls = reply.get("tool_calls") or []
    return [(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]


def pieces(text: str, size: int = 16) -> list[str]:
    return [text[i : i + size] for i in range(0, len(text), size)]


def event(data: Any) -> bytes:
    return f"data: {data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)}\n\n".encode()


def named_event(data: dict[str, Any]) -> bytes:
    return f"event: {data['type']}\n".encode() + event(data)
