"""A scripted Chat Completions provider on loopback, as strict as a real one, and an agent that talks to it."""

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message as Headers
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import socket
from typing import Any, Self

Message = dict[str, Any]
CHAT = "/v1/chat/completions"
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


@dataclass
class Request:
    method: str
    target: str
    headers: Headers
    body: bytes
    connection: socket
    status: int = 0  # of the answer

    @property
    def fields(self) -> dict[str, Any]:
        return json.loads(self.body)

    @property
    def messages(self) -> list[Message]:
        return self.fields["messages"]


@dataclass
class Answer:
    """A body in pieces is streamed, and one that raises ConnectionError is broken off."""

    body: bytes | dict[str, Any] | Iterable[bytes]
    status: int = 200
    headers: list[tuple[str, str]] = field(default_factory=list)


def count_tokens(messages: list[Message], tools: Any = None) -> int:
    """A tokenizer of its own, so that Clew has rates to learn."""
    texts = [json.dumps(tools or "")]
    for message in messages:
        texts += [
            str(message.get("content") or ""),
            *(str(call["function"]) for call in message.get("tool_calls") or []),
        ]
    return 4 * len(messages) + len(re.findall(r"[A-Za-z]{1,6}|\d{1,3}|\S", " ".join(texts)))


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
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(values)}}
        for id, values in arguments.items()
    ]
    return {"role": "assistant", "content": text, "tool_calls": calls}


def chunks(reply: Message, size: int = 16) -> Iterator[dict[str, Any]]:
    """A reply as a stream's chunks, with `size` characters in each."""

    def pieces(text: str) -> list[str]:
        return [text[i : i + size] for i in range(0, len(text), size)]

    deltas: list[Message] = [{"role": "assistant"}, *({"content": piece} for piece in pieces(reply["content"]))]
    for index, call in enumerate(reply.get("tool_calls", [])):
        deltas.append({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
        for piece in pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    for delta in [*deltas, {}]:
        choice = {"index": 0, "delta": delta, "finish_reason": None if delta else _finish_reason(reply)}
        yield {"id": "c", "object": "chat.completion.chunk", "choices": [choice]}


def event(data: Any) -> bytes:
    return f"data: {data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)}\n\n".encode()


def _finish_reason(reply: Message) -> str:
    return "tool_calls" if reply.get("tool_calls") else "stop"


class StandIn:
    def __init__(self, window: int = 10**9) -> None:
        self.window = window
        self.wording = "openai"
        self.truncates = False  # like Ollama: too long a request is answered, and counted as a full window
        self.script: Callable[[Request], Message] = self._read_two_files
        self.routes: dict[str, Callable[[Request], Answer]] = {CHAT: self.complete}
        self.requests: list[Request] = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.standin = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def chats(self) -> list[Request]:
        return [request for request in self.requests if request.target.startswith(CHAT)]

    def complete(self, request: Request) -> Answer:
        fields = request.fields
        tokens = count_tokens(fields["messages"], fields.get("tools"))
        if not is_paired(fields["messages"]):
            return Answer({"error": {"message": "a tool call and its result must go together"}}, 400)
        if tokens > self.window and not self.truncates:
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
        if "tools" not in request.fields:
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
        route = standin.routes.get(self.path.partition("?")[0])
        answer = route(request) if route else Answer(b"404 page not found", 404)
        request.status = answer.status
        self._write(answer)

    do_GET = do_DELETE = do_POST

    def _write(self, answer: Answer) -> None:
        body = json.dumps(answer.body).encode() if isinstance(answer.body, dict) else answer.body
        if isinstance(body, bytes):
            framing = {"content-type": "application/json", "content-length": str(len(body))}
        else:
            framing = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        self.send_response_only(answer.status)
        for name, value in [*framing.items(), *answer.headers]:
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

    def __init__(self, client: Any, task: str = "Find out why the importer is slow.", **options: Any) -> None:
        self.client = client
        self.options = options
        self.history: list[Message] = [
            {"role": "system", "content": "You are a careful engineer."},
            {"role": "user", "content": task},
        ]

    def work(self, turns: int = 1) -> Self:
        for _ in range(turns):
            reply = self._reply()
            self.history.append(reply)
            for call in reply.get("tool_calls", []):
                lines = (f"def step_{i}(rows): return load(rows, batch={i})  # {call['id']}" for i in range(6))
                self.history.append({"role": "tool", "tool_call_id": call["id"], "content": "\n".join(lines)})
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
