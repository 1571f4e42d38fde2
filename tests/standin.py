"""A scripted provider on loopback, as strict as the real ones, and an agent that talks to it.

Chat Completions is here, and the other protocols are in providers/. One script drives them all.
"""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from providers.agents import SYSTEM, TASK, made_up_file
from providers.anthropic import Messages
from providers.gemini import Gemini
from providers.ollama import Ollama
from providers.responses import Responses
from providers.wire import Answer, Message, Refusal, Request, count_tokens, event, pieces, tool_call

CHAT, MESSAGES, RESPONSES, OLLAMA = "/v1/chat/completions", "/v1/messages", "/v1/responses", "/api/chat"
GEMINI = "/v1*/models/*:*[gG]enerateContent"
PATIENCE = 20  # seconds; only a failing test waits this long
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
TOO_LONG = {
    "openai": {
        "message": "This model's maximum context length is {window} tokens. However, your messages resulted in "
        "{tokens} tokens. Please reduce the length of the messages.",
        "code": "context_length_exceeded",
    },
    "openai without figures": {"message": "Your input exceeds the context window of this model."},
    "anthropic": {"message": "prompt is too long: {tokens} tokens > {window} maximum"},
    "vllm": {
        "message": "This model's maximum context length is {window} tokens. However, your request has {tokens} "
        "input tokens."
    },
    "llama.cpp": {
        "message": "the request exceeds the available context size, try increasing it",
        "type": "exceed_context_size_error",
        "n_prompt_tokens": "{tokens}",
        "n_ctx": "{window}",
    },
    "ollama": {"message": "the prompt is longer than the context length currently available to the model"},
}


def too_long(provider: str, tokens: int, window: int) -> bytes:
    text = json.dumps({"error": TOO_LONG[provider]})
    return re.sub(r'"\{(\w+)\}"|\{(\w+)\}', lambda m: str(tokens if "tokens" in m[0] else window), text).encode()


def is_paired(messages: list[Message]) -> bool:
    """Whether each call is directly followed by its result, and each result follows its call."""
    waiting: set[str] = set()
    for message in messages:
        if message["role"] == "tool" and message["tool_call_id"] in waiting:
            waiting.remove(message["tool_call_id"])
        elif message["role"] == "tool" or waiting:
            return False
        else:
            waiting = {call["id"] for call in message.get("tool_calls") or []}
    return not waiting


def calling(text: str, name: str, arguments: dict[str, dict[str, str]]) -> Message:
    """A reply with a call for each id in `arguments`."""
    calls = [tool_call(id, name, values) for id, values in arguments.items()]
    return {"role": "assistant", "content": text, "tool_calls": calls}


def chunks(reply: Message, size: int = 16) -> Iterator[dict[str, Any]]:
    """A reply as a stream's chunks, with `size` characters in each."""
    deltas: list[Message] = [{"role": "assistant"}, *({"content": piece} for piece in pieces(reply["content"], size))]
    for index, call in enumerate(reply.get("tool_calls", [])):
        deltas.append({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
        for piece in pieces(call["function"]["arguments"], size):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    for delta in [*deltas, {}]:
        choice = {"index": 0, "delta": delta, "finish_reason": None if delta else _finish_reason(reply)}
        yield {"id": "c", "object": "chat.completion.chunk", "choices": [choice]}


def _finish_reason(reply: Message) -> str:
    return "tool_calls" if reply.get("tool_calls") else "stop"


def _matches(request: Request, route: str) -> bool:
    return fnmatchcase(request.target.partition("?")[0], route)


def _refusing(route: Callable[[Request], Answer], error: Callable[[Refusal], Message]) -> Callable[[Request], Answer]:
    def answer(request: Request) -> Answer:
        try:
            return route(request)
        except Refusal as refusal:
            request.refusal = str(refusal)
            return Answer(error(refusal), 400)

    return answer


class StandIn:
    def __init__(self, window: int = 10**9) -> None:
        self.window = window
        self.wording = "openai"
        self.truncates = False  # like Ollama: too long a request is answered, and counted as a full window
        self.fails_in_stream = False  # Responses may report an overflow inside a 200
        self.script: Callable[[Request], Message] = self._read_two_files
        messages, responses, ollama, gemini = Messages(self), Responses(self), Ollama(self), Gemini(self)
        self.routes: dict[str, Callable[[Request], Answer]] = {
            CHAT: self.complete,
            MESSAGES: _refusing(messages.answer, messages.error),
            f"{MESSAGES}/count_tokens": messages.count,
            RESPONSES: _refusing(responses.answer, responses.error),
            "/v1/conversations": responses.open_conversation,
            OLLAMA: _refusing(ollama.answer, ollama.error),
            GEMINI: _refusing(gemini.answer, gemini.error),
            "/v1*/models/*:countTokens": gemini.count,
        }
        self.requests: list[Request] = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket.listen(256)  # its own queue of five drops clients that come at once
        self._server.standin = self
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def chats(self) -> list[Request]:
        """The requests to a model, in any protocol."""
        routes = (CHAT, MESSAGES, RESPONSES, OLLAMA, GEMINI)
        return [request for request in self.requests if any(_matches(request, route) for route in routes)]

    @property
    def refusals(self) -> list[str]:
        return [request.refusal for request in self.requests if request.refusal]

    def complete(self, request: Request) -> Answer:
        fields = request.fields
        request.history = fields["messages"]
        request.tools = [tool.get("function", tool).get("name") for tool in fields.get("tools") or []]
        request.tokens = tokens = count_tokens(fields["messages"], fields.get("tools"))
        if not is_paired(fields["messages"]):
            request.refusal = "a tool call and its result must go together"
            return Answer({"error": {"message": request.refusal}}, 400)
        if tokens > self.window and not self.truncates:
            request.refusal = "too long"
            return Answer(too_long(self.wording, tokens, self.window), 400)
        reply = self.script(request)
        usage = {"prompt_tokens": min(tokens, self.window), "completion_tokens": count_tokens([reply])}
        usage["total_tokens"] = sum(usage.values())
        if not fields.get("stream"):
            choice = {"index": 0, "message": reply, "finish_reason": _finish_reason(reply)}
            return Answer({"id": "c", "object": "chat.completion", "model": "m", "choices": [choice], "usage": usage})
        last = {"id": "c", "object": "chat.completion.chunk", "choices": [], "usage": usage}
        counted = [last] if fields.get("stream_options", {}).get("include_usage") else []
        return Answer(map(event, [*chunks(reply), *counted, "[DONE]"]))

    def _read_two_files(self, request: Request) -> Message:
        if not request.tools:
            return {"role": "assistant", "content": "Noted."}
        number = len(self.chats)
        paths = {f"call_{number}{side}": {"path": f"src/part_{number}{side}.py"} for side in "ab"}
        return calling(f"I will read both halves of part {number}.", "read", paths)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        standin: StandIn = self.server.standin
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.command, self.path, self.headers, body, self.connection)
        standin.requests.append(request)
        route = next((route for path, route in reversed(standin.routes.items()) if _matches(request, path)), None)
        answer = route(request) if route else Answer(b"404 page not found", 404)
        request.status = answer.status
        self._write(answer)

    do_GET = do_DELETE = do_POST

    def do_HEAD(self) -> None:
        self._write(Answer(b""))

    def _write(self, answer: Answer) -> None:
        body = json.dumps(answer.body).encode() if isinstance(answer.body, dict) else answer.body
        if isinstance(body, bytes):
            framing = {"content-type": "application/json", "content-length": str(len(body))}
        else:
            framing = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        self.send_response_only(answer.status)
        for name, value in [
            *(each for each in framing.items() if each[0] not in dict(answer.headers)),
            *answer.headers,
        ]:
            self.send_header(name, value)
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        for piece in body:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")


class Agent:
    """Resends its whole history through an `openai` client, and answers each call with a made-up file."""

    def __init__(self, client: Any, task: str = TASK, **options: Any) -> None:
        self.client = client
        self.options = options
        self.history: list[Message] = [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": task},
        ]

    def work(self, turns: int = 1) -> Self:
        for _ in range(turns):
            reply = self._reply()
            self.history.append(reply)
            for call in reply.get("tool_calls", []):
                self.history.append({"role": "tool", "tool_call_id": call["id"], "content": made_up_file(call["id"])})
        return self

    def _reply(self) -> Message:
        # As an extra body, the history skips the SDK's slow walk over every message.
        answer = self.client.chat.completions.create(
            model="m", messages=[], tools=TOOLS, extra_body={"messages": self.history}, **self.options
        )
        if not self.options.get("stream"):
            return answer.choices[0].message.model_dump(exclude_none=True)
        reply: Message = {"role": "assistant", "content": "", "tool_calls": []}
        for chunk in answer:
            delta = chunk.choices[0].delta  # as in many clients, a chunk with no choices would raise
            reply["content"] += delta.content or ""
            for call in delta.tool_calls or []:
                if call.id:
                    reply["tool_calls"].append(call.model_dump(exclude={"index"}, exclude_none=True))
                else:
                    reply["tool_calls"][call.index]["function"]["arguments"] += call.function.arguments
        return reply
