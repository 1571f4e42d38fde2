"""Ollama's own chat route, which streams lines of JSON unless it is told not to."""

import json
from typing import Any

from providers.wire import Answer, Message, Refusal, Request, calls_of, count_tokens, pieces, require

TOO_LONG = "the prompt is longer than the context length currently available to the model"


class Ollama:
    def __init__(self, standin: Any) -> None:
        self._standin = standin

    @staticmethod
    def error(refusal: Refusal) -> dict[str, Any]:
        return {"error": str(refusal)}

    def answer(self, request: Request) -> Answer:
        fields = request.fields
        request.history = fields.get("messages") or []
        request.tools = [tool["function"]["name"] for tool in fields.get("tools") or []]
        require(fields.get("model"), "model is required")
        for message in request.history:
            _check(message)
        head = {"model": fields["model"], "created_at": "2026-01-01T00:00:00Z"}
        if not request.history:
            return Answer(head | {"message": {"role": "assistant", "content": ""}, "done": True, "done_reason": "load"})
        request.tokens = count_tokens(request.history, fields.get("tools"))
        window = (fields.get("options") or {}).get("num_ctx") or self._standin.window
        require(request.tokens <= window or (self._standin.truncates and fields.get("truncate", True)), TOO_LONG)

        reply = self._standin.script(request)
        calls = [
            {"id": id, "function": {"index": index, "name": name, "arguments": arguments}}
            for index, (id, name, arguments) in enumerate(calls_of(reply))
        ]
        said = {"thinking": "What comes next?" if fields.get("think") else "", "content": reply.get("content") or ""}
        counts = {"prompt_eval_count": min(request.tokens, window), "eval_count": count_tokens([reply])}

        def line(done: bool = False, **message: Any) -> dict[str, Any]:
            message = {"role": "assistant", "content": ""} | {name: value for name, value in message.items() if value}
            return head | {"message": message, "done": done} | ({"done_reason": "stop", **counts} if done else {})

        if fields.get("stream") is False:
            return Answer(line(done=True, tool_calls=calls, **said))
        lines = [line(**{name: piece}) for name, text in said.items() for piece in pieces(text)]
        lines += [*(line(tool_calls=[call]) for call in calls), line(done=True)]
        body = (json.dumps(each, ensure_ascii=False).encode() + b"\n" for each in lines)
        return Answer(body, headers=[("content-type", "application/x-ndjson")])


def _check(message: Message) -> None:
    """Ollama checks types alone: it takes a result that has no call."""
    is_text = isinstance(message.get("content") or "", str)
    require(is_text, "json: cannot unmarshal array into Go struct field ChatRequest.messages.content of type string")
    for call in message.get("tool_calls") or []:
        is_object = isinstance(call["function"].get("arguments", {}), dict)
        require(is_object, "json: cannot unmarshal string into Go struct field ToolCallFunction.arguments")
