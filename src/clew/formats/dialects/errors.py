"""What a provider answers: a Chat Completions reply, and any provider's complaints that a retry can fix."""

import re
from typing import Any, NamedTuple

from clew.decoding import dig, objects
from clew.errors import ClewError
from clew.formats.messages import Message, as_dict

_TOO_LONG = re.compile(
    r"context[_ ]length[_ ]exceeded|maximum context length|exceeds? the (available )?context|exceed_context_size"
    r"|(prompt|input) is too long|longer than the context length|reduce the length of the messages",
    re.IGNORECASE,
)
_SIGNATURE = re.compile(r"bound to a different conversation")
_LIMIT = re.compile(r"maximum context length is (\d+)|n_ctx\W+(\d+)|> (\d+) maximum")
_COUNT = re.compile(
    r"resulted in (\d+)|(\d+) in the messages|n_prompt_tokens\W+(\d+)|too long: (\d+)|has (\d+) input tokens"
)


class Completion(NamedTuple):
    reply: Message | None
    prompt_tokens: int
    cached_tokens: int
    id: str = ""  # by which a later request may go on from it, where the provider holds the history
    reply_tokens: int = 0


class TooLong(NamedTuple):
    limit: int | None  # the window, if the provider names it
    tokens: int | None  # its count of the request, likewise


def read_completion(response: Any) -> Completion:
    body = as_dict(response)
    if not isinstance(body, dict) or not body.keys() & {"choices", "usage"}:
        raise ClewError('expected a chat completion, with "choices" or "usage"')
    reply = dig(next(iter(objects(body.get("choices"))), None), "message")
    return Completion(
        {**reply, "role": "assistant"} if isinstance(reply, dict) else None,
        counted(dig(body, "usage", "prompt_tokens")),
        counted(dig(body, "usage", "prompt_tokens_details", "cached_tokens")),
        reply_tokens=counted(dig(body, "usage", "completion_tokens")),
    )


def read_too_long(error: str) -> TooLong | None:
    return TooLong(_number(_LIMIT, error), _number(_COUNT, error)) if _TOO_LONG.search(error) else None


def is_signature_broken(error: str) -> bool:
    return bool(_SIGNATURE.search(error))


def counted(value: Any) -> int:
    return value if isinstance(value, int) and value > 0 else 0


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(found[found.lastindex or 0]) if found else None
