"""pydantic-ai's messages in the Chat Completions form, which is what trainers read."""

import json
import math
from collections.abc import Sequence

from pydantic_ai import ModelMessage, ModelResponse, SystemPromptPart, ToolReturnPart, UserPromptPart

from clew.llm.calls import Message
from clew.trace.step import call_of

BYTES_A_TOKEN = 3  # errs high for English and code, and is about right for Chinese


def as_chat(messages: Sequence[ModelMessage]) -> list[Message]:
    chat: list[Message] = []
    for message in messages:
        if isinstance(message, ModelResponse):
            chat.append(_reply(message))
            continue
        for part in message.parts:
            if isinstance(part, SystemPromptPart):
                chat.append({"role": "system", "content": part.content})
            elif isinstance(part, UserPromptPart):
                chat.append({"role": "user", "content": part.content})
            elif isinstance(part, ToolReturnPart):
                chat.append({"role": "tool", "tool_call_id": part.tool_call_id, "content": part.content})
    return chat


def estimate_tokens(sent: object) -> int:
    return math.ceil(len(json.dumps(sent, ensure_ascii=False).encode(errors="replace")) / BYTES_A_TOKEN)


def _reply(response: ModelResponse) -> Message:
    calls = [call_of(call.tool_call_id, call.tool_name, call.args_as_json_str()) for call in response.tool_calls]
    return {"role": "assistant", "content": response.text or "", **({"tool_calls": calls} if calls else {})}
