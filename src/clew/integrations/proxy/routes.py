"""The chat routes, and where each keeps a request's history, run and user."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from starlette.responses import JSONResponse, Response

from clew.decoding import Object, dig, from_json, mapping, objects, text
from clew.exchange import ChatRequest, Held
from clew.integrations.agents import AGENTS
from clew.integrations.agents.agent import first_id
from clew.integrations.proxy.bodies import AnthropicAssembly, Assembly, ChatAssembly, OllamaAssembly, ResponsesAssembly
from clew.store.secrets.masking import stand_in
from clew.store.users import is_name, named_user, sent_name

# Of the window, the most that Anthropic's `max_tokens` takes. It is required, so clients give the model's ceiling.
CEILING_SHARE = 1 / 4
SHORTEST_KEY = 8  # characters; a shorter one is a local server's dummy
_ID_HEADERS = ("thread-id", "session-id", "x-session-id", "x-conversation-id", "x-claude-code-session-id")
_ID_METADATA = ("conversation_id", "session_id", "thread_id")
_ACCOUNT_FIELDS = ("user_id", "userId", "id", "email")
_KEY_HEADERS = ("authorization", "x-api-key", "api-key")


@dataclass(frozen=True)
class ChatRoute:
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

    def request(self, fields: Object, window: int | None) -> ChatRequest:
        tools = fields.get("tools") or fields.get("functions")
        model = str(fields["model"]) if "model" in fields else None
        system, reply_tokens = fields.get(self.system), self._reply_tokens(fields, window)
        return ChatRequest(
            self.messages(fields), self.format, system, tools, reply_tokens, model, held=self.held(fields)
        )

    def _reply_tokens(self, fields: Object, window: int | None) -> int | None:
        names = ("max_completion_tokens", "max_tokens", "max_output_tokens")
        asked = positive(next(filter(None, map(fields.get, names)), dig(fields, "options", "num_predict")))
        return min(asked, int(window * CEILING_SHARE)) if asked and window and self is ANTHROPIC else asked


def positive(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def route_of(path: str, headers: Mapping[str, str]) -> ChatRoute | None:
    """Return the chat route at a path, if it is one."""
    if path.endswith("/messages"):  # OpenAI's threads end so too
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
CHAT = ChatRoute("chat", ChatAssembly, _openai_error, _OVER)
RESPONSES = ChatRoute("responses", ResponsesAssembly, _openai_error, _OVER, "input", "instructions", _held_response)
ANTHROPIC = ChatRoute(
    "anthropic", AnthropicAssembly, _anthropic_error, "prompt is too long", "messages", "system", _held_thread
)
OLLAMA = ChatRoute(
    "ollama", OllamaAssembly, lambda _, __, message: {"error": message}, "longer than the context length"
)


class Identity(NamedTuple):
    run: str | None = None
    conversation: str | None = None
    aside: bool = False  # a call that a coding agent makes beside its work, as for a title or a summary
    session: str | None = None  # a coding agent's, which its subagents share
    user: str | None = None
    device: str | None = None  # a digest of the installation that a coding agent names in place of a user


def identify(route: ChatRoute, headers: Mapping[str, str], fields: Object) -> Identity:
    """Return a request's run and user. The header comes first, then the protocol's own field for the end user."""
    given = [fields.get("safety_identifier"), fields.get("user"), dig(fields, "metadata", "user_id")]
    devices = list(map(_device, given))
    names = (_name(one) for one, device in zip(given, devices, strict=True) if not device)
    user = _unkeyed(named_user(headers) or next(filter(None, names), ""), headers)
    return _conversation(route, headers, fields)._replace(user=user or None, device=next(filter(None, devices), None))


def _name(given: Any) -> str:
    """Return the user in a field. Some front ends send a number, or the whole account, as an object or as JSON."""
    if account := mapping(from_json(given) if isinstance(given, str) and given.startswith("{") else given):
        given = next(filter(None, map(account.get, _ACCOUNT_FIELDS)), None) or json.dumps(account, sort_keys=True)
    return sent_name(str(given)) if type(given) in (str, int) else ""


def _device(given: Any) -> str | None:
    found = (agent.device(given) for agent in AGENTS.values())
    return next((stand_in(one) for one in found if one is not None), None)


def _unkeyed(user: str, headers: Mapping[str, str]) -> str:
    """Return a user's name, or its digest if it holds the request's key or could not be kept as it is."""
    keys = (headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS)
    is_keyed = any(len(key) >= SHORTEST_KEY and key in user for key in keys)
    return stand_in(user) if user and (is_keyed or not is_name(user)) else user


def _conversation(route: ChatRoute, headers: Mapping[str, str], fields: Object) -> Identity:
    if named := headers.get("x-clew-run"):
        return Identity(named)
    for agent in AGENTS.values():
        if agent.protocol == route.format and (found := agent.proxied_session(headers, fields)):
            session, subagent, aside = found
            if run := session if subagent in (None, session) else first_id(f"{session}.{subagent}"):
                return Identity(None, run, True, session) if aside else Identity(run, session=session)
    if (held := route.held(fields)) and (conversation := first_id(held.conversation)):
        return Identity(conversation)
    metadata = mapping(fields.get("metadata"))
    # Not `prompt_cache_key`, which providers advise sharing between all requests that begin alike.
    return Identity(None, first_id(*map(headers.get, _ID_HEADERS), *map(metadata.get, _ID_METADATA)))
