"""The chat routes, and where each keeps what the loop needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from starlette.responses import JSONResponse, Response

from clew.exchange import Held, Request
from clew.formats.source import Object, dig, objects, text
from clew.formats.streams import AnthropicAssembly, Assembly, ChatAssembly, OllamaAssembly, ResponsesAssembly

# Of the window, the most that Anthropic's `max_tokens` takes. It is required, so clients give the model's ceiling.
CEILING_SHARE = 1 / 4


@dataclass(frozen=True)
class Route:
    format: str
    assembly: Callable[[], Assembly]
    error: Callable[[int, str, str], Object]  # from a status, a code and a message
    too_long: str  # the words by which this route's clients know an overflow
    history: str = "messages"
    system: str = ""
    held: Callable[[Object], Held | None] = lambda _: None

    def refusal(self, status: int, code: str, message: str) -> Response:
        return JSONResponse(self.error(status, code, f"clew: {message}"), status)

    def messages(self, fields: Object) -> Any:
        given = fields.get(self.history)
        return [{"role": "user", "content": given}] if isinstance(given, str) and self is RESPONSES else given

    def request(self, fields: Object, window: int | None) -> Request:
        tools = fields.get("tools") or fields.get("functions")
        model = str(fields["model"]) if "model" in fields else None
        system, reply_tokens = fields.get(self.system), self._reply_tokens(fields, window)
        return Request(self.messages(fields), self.format, system, tools, reply_tokens, model, held=self.held(fields))

    def _reply_tokens(self, fields: Object, window: int | None) -> int | None:
        names = ("max_completion_tokens", "max_tokens", "max_output_tokens")
        asked = positive(next(filter(None, map(fields.get, names)), dig(fields, "options", "num_predict")))
        return min(asked, int(window * CEILING_SHARE)) if asked and window and self is ANTHROPIC else asked


def positive(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def route_of(path: str, headers: Mapping[str, str]) -> Route | None:
    """`/messages` is also where OpenAI's threads take theirs, so there the version or the whole path must agree."""
    if path.endswith("/messages"):
        return ANTHROPIC if path == "/v1/messages" or "anthropic-version" in headers else None
    endings = {"/chat/completions": CHAT, "/responses": RESPONSES, "/api/chat": OLLAMA}
    return next((route for ending, route in endings.items() if path.endswith(ending)), None)


def _openai_error(status: int, code: str, message: str) -> Object:
    kind = "invalid_request_error" if status < 500 else "api_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _anthropic_error(status: int, _: str, message: str) -> Object:
    kind = {400: "invalid_request_error", 403: "permission_error", 413: "request_too_large"}.get(status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _held_thread(fields: Object) -> Held | None:
    return Held(text(dig(fields, "thread", "previous_message_id")) or None) if fields.get("thread") else None


def _held_response(fields: Object) -> Held | None:
    if conversation := text(dig(fields, "conversation", "id") or fields.get("conversation")):
        return Held(conversation, conversation)
    if previous := text(fields.get("previous_response_id")):
        return Held(previous)
    return Held() if any(item.get("type") == "item_reference" for item in objects(fields.get("input"))) else None


# LiteLLM knows an overflow by the first words, and agents that are built on it retry any other error.
_OVER = "over the model's maximum context limit"
CHAT = Route("chat", ChatAssembly, _openai_error, _OVER)
RESPONSES = Route("responses", ResponsesAssembly, _openai_error, _OVER, "input", "instructions", _held_response)
ANTHROPIC = Route(
    "anthropic", AnthropicAssembly, _anthropic_error, "prompt is too long", "messages", "system", _held_thread
)
OLLAMA = Route("ollama", OllamaAssembly, lambda _, __, message: {"error": message}, "longer than the context length")
