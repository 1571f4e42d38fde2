"""Gemini's generateContent routes."""

import json
from typing import Any

from providers.wire import (
    Answer,
    Message,
    Refusal,
    Request,
    calls_of,
    count_tokens,
    event,
    pieces,
    require,
    text_of,
    tool_call,
)


class Gemini:
    def __init__(self, standin: Any) -> None:
        self._standin = standin

    @staticmethod
    def error(refusal: Refusal) -> dict[str, Any]:
        return {"error": {"code": 400, "message": str(refusal), "status": "INVALID_ARGUMENT"}}

    def count(self, request: Request) -> Answer:
        return Answer({"totalTokens": count_tokens(_as_chat(request.fields))})

    def answer(self, request: Request) -> Answer:
        fields, window = request.fields, self._standin.window
        request.history = _as_chat(fields)
        request.tools = [
            each["name"] for tool in fields.get("tools", []) for each in tool.get("functionDeclarations", [])
        ]
        _check(fields.get("contents"))
        request.tokens = tokens = count_tokens(request.history, fields.get("tools"))
        too_long = f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."
        require(tokens <= window, too_long)

        reply, streamed = self._standin.script(request), ":stream" in request.target
        text = reply.get("content") or ""
        parts = [{"text": piece} for piece in (pieces(text) if streamed else [text]) if piece]
        parts += [
            {"functionCall": {"id": id, "name": name, "args": arguments}, "thoughtSignature": "c2lnbmVk"}
            for id, name, arguments in calls_of(reply)
        ]
        usage = {"promptTokenCount": tokens, "candidatesTokenCount": count_tokens([reply])}
        usage["totalTokenCount"] = sum(usage.values())

        def chunk(parts: list[Message], **end: str) -> dict[str, Any]:
            return {"candidates": [{"content": {"role": "model", "parts": parts}, **end}], "usageMetadata": usage}

        if not streamed:
            return Answer(chunk(parts, finishReason="STOP"))
        return Answer(map(event, [*(chunk([part]) for part in parts[:-1]), chunk(parts[-1:], finishReason="STOP")]))


def _check(contents: list[Message] | None) -> None:
    require(contents, "contents is not specified")
    waiting: list[str] = []
    for content in contents:
        require(content.get("role", "user") in ("user", "model"), "Please use a valid role: user, model.")
        require(content.get("parts"), "contents.parts must not be empty.")
        answered = sorted(each["name"] for each in _all(content, "functionResponse"))
        require(answered == waiting, "Please ensure that function response turn comes immediately after a call turn.")
        waiting = sorted(each["name"] for each in _all(content, "functionCall"))
    require(not waiting, "Please ensure that function response turn comes immediately after a call turn.")


def _all(content: Message, kind: str) -> list[Message]:
    return [part[kind] for part in content.get("parts") or [] if kind in part]


def _as_chat(fields: dict[str, Any]) -> list[Message]:
    system = fields.get("systemInstruction")
    chat = [{"role": "system", "content": text_of(system["parts"])}] if system else []
    for content in fields.get("contents") or []:
        for result in _all(content, "functionResponse"):
            output = result["response"].get("output") or json.dumps(result["response"])
            chat.append({"role": "tool", "tool_call_id": result.get("id"), "content": output})
        calls = [tool_call(call.get("id"), call["name"], call.get("args")) for call in _all(content, "functionCall")]
        if calls or text_of(content.get("parts")):
            role = "assistant" if content.get("role") == "model" else "user"
            chat.append({"role": role, "content": text_of(content["parts"]), "tool_calls": calls})
    return chat
