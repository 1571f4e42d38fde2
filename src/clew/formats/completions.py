"""What a Chat Completions provider answers: replies, streams of pieces, and complaints about length."""

import json
import re
from collections import defaultdict
from typing import Any, NamedTuple

from clew.errors import ClewError
from clew.formats.openai import Message, as_dict

_TOO_LONG = re.compile(
    r"context[_ ]length[_ ]exceeded|maximum context length|exceeds? the (available )?context|exceed_context_size"
    r"|(prompt|input) is too long|longer than the context length|reduce the length of the messages",
    re.IGNORECASE,
)
_LIMIT = re.compile(r"maximum context length is (\d+)|n_ctx\W+(\d+)|> (\d+) maximum")
_COUNT = re.compile(
    r"resulted in (\d+)|(\d+) in the messages|n_prompt_tokens\W+(\d+)|too long: (\d+)|has (\d+) input tokens"
)


class Completion(NamedTuple):
    reply: Message | None
    prompt_tokens: int
    cached_tokens: int


class TooLong(NamedTuple):
    limit: int | None  # the window, if the provider names it
    tokens: int | None  # its count of the request, likewise


def read_completion(response: Any) -> Completion:
    body = as_dict(response)
    if not isinstance(body, dict) or not body.keys() & {"choices", "usage"}:
        raise ClewError('expected a chat completion, with "choices" or "usage"')
    reply = _at(body, "choices", 0, "message")
    return Completion(
        {**reply, "role": "assistant"} if isinstance(reply, dict) else None,
        _count(_at(body, "usage", "prompt_tokens")),
        _count(_at(body, "usage", "prompt_tokens_details", "cached_tokens")),
    )


def read_too_long(error: str) -> TooLong | None:
    return TooLong(_number(_LIMIT, error), _number(_COUNT, error)) if _TOO_LONG.search(error) else None


class Assembly:
    """Joins the chunks of a stream into the completion that an unstreamed call would have returned."""

    def __init__(self) -> None:
        self.finished = False
        self.usage: Any = None
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[Any, dict[str, Any]] = {}

    def add(self, chunk: dict[str, Any]) -> None:
        self.usage = chunk.get("usage") or self.usage
        for choice in chunk.get("choices") or []:
            if choice.get("index"):
                continue
            self.finished |= bool(choice.get("finish_reason"))
            for field, piece in (choice.get("delta") or {}).items():
                if field == "tool_calls":
                    for call in piece or []:
                        self._add_call(call)
                elif field != "role" and isinstance(piece, str):
                    self._texts[field].append(piece)

    def completion(self) -> dict[str, Any]:
        reply: Message = {field: "".join(pieces) for field, pieces in self._texts.items()}
        reply["tool_calls"] = [
            {"id": call["id"], "type": "function", "function": {key: "".join(call[key]) for key in _CALL_TEXTS}}
            for call in self._calls
        ]
        return {"choices": [{"message": reply}], "usage": self.usage}

    def _add_call(self, piece: dict[str, Any]) -> None:
        call = self._by_index.get(piece.get("index"))
        # Some servers give every call the same index, or none; a new id tells them apart.
        if call is None or piece.get("id") not in (None, "", call["id"]):
            call = self._by_index[piece.get("index")] = {"id": piece.get("id"), "name": [], "arguments": []}
            self._calls.append(call)
        for key in _CALL_TEXTS:
            text = _at(piece, "function", key) or ""
            call[key].append(text if isinstance(text, str) else json.dumps(text))


_CALL_TEXTS = ("name", "arguments")


def _at(value: Any, *path: str | int) -> Any:
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def _count(value: Any) -> int:
    return value if isinstance(value, int) and value > 0 else 0


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(found[found.lastindex or 0]) if found else None
