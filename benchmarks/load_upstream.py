"""A light model server for load.py. It streams what an agent expects, and checks that each request is its own."""

import asyncio
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from first_token import calls, spelt
from traffic import Message

PIECE = 16  # characters in an event: about four tokens
TAG = re.compile(r"zqrun(\d+)at\d+")
_NOTE = re.compile(r"<clew-note>.*?</clew-note>")  # which quotes earlier runs on purpose


class Turn(NamedTuple):
    run: int
    newest: str  # the tag of the last message
    events: list[bytes]
    thinking: float  # seconds before the first event
    speaking: float  # from the first to the last


class Upstream:
    def __init__(self) -> None:
        self.turns: dict[str, Turn] = {}  # by the request's `x-agent`
        self.faults: list[str] = []

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while True:
                start, headers = await read_head(reader)
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                if "x-agent" not in headers:  # Clew asks whether this is Ollama or llama.cpp
                    writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                    continue
                self._check(turn := self.turns[headers["x-agent"]], body.decode())
                await _stream(turn, writer, b"application/x-ndjson" if "/api/" in start else b"text/event-stream", body)
        writer.close()

    def _check(self, turn: Turn, body: str) -> None:
        if others := set(TAG.findall(_NOTE.sub("", body))) - {str(turn.run)}:
            self.faults.append(f"a request of run {turn.run} holds steps of {sorted(others)}")
        # The newest step may be shortened past its tag. Then the notice of that follows every other step's tag.
        if turn.newest not in body and "[Shortened. " not in TAG.split(_NOTE.sub("", body))[-1]:
            self.faults.append(f"a request of run {turn.run} lacks its newest message, {turn.newest}")


async def _stream(turn: Turn, writer: asyncio.StreamWriter, kind: bytes, body: bytes) -> None:
    await asyncio.sleep(turn.thinking)
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\ntransfer-encoding: chunked\r\n\r\n" % kind)
    for number, event in enumerate(turn.events):
        if b'"@tokens"' in event:
            turn.events[number] = event = event.replace(b'"@tokens"', b"%d" % (len(body) // 4))
        writer.write(b"%x\r\n%s\r\n" % (len(event), event))
        if turn.speaking:
            await asyncio.sleep(turn.speaking / len(turn.events))
    writer.write(b"0\r\n\r\n")


async def read_head(reader: asyncio.StreamReader) -> tuple[str, dict[str, str]]:
    start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    return start, dict(line.lower().split(": ", 1) for line in lines)


def events(format: str, reply: Message) -> list[bytes]:
    framing = "%s\n" if format == "ollama" else "data: %s\n\n"
    texts = [*map(json.dumps, _chunks(format, reply)), *["[DONE]"] * (format == "chat")]
    return [(framing % text).encode() for text in texts]


def _chunks(format: str, reply: Message) -> Iterator[Any]:
    own, said = spelt(format, reply), _pieces(reply.get("content") or "")
    if format == "chat":
        yield from ({"choices": [{"delta": {"content": piece}}]} for piece in said)
        for index, (id, name, given) in enumerate(calls(reply)):
            parts = [{"id": id, "function": {"name": name}}]
            parts += [{"function": {"arguments": piece}} for piece in _pieces(json.dumps(given))]
            yield from ({"choices": [{"delta": {"tool_calls": [part | {"index": index}]}}]} for part in parts)
        yield {"choices": [{"finish_reason": "stop"}]}
        yield {"choices": [], "usage": {"prompt_tokens": "@tokens"}}
    elif format == "anthropic":
        yield {"type": "message_start", "message": {"role": "assistant", "usage": {"input_tokens": "@tokens"}}}
        for index, block in enumerate(own[0]["content"]):
            field, pieces = ("text", said) if "text" in block else ("partial_json", _pieces(json.dumps(block["input"])))
            empty = block | ({"text": ""} if "text" in block else {"input": {}})
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": {field: piece}} for piece in pieces)
        yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
    elif format == "responses":
        yield from ({"type": "response.output_text.delta", "delta": piece} for piece in said)
        for piece in _pieces("".join(item.get("arguments", "") for item in own)):
            yield {"type": "response.function_call_arguments.delta", "delta": piece}
        yield {"type": "response.completed", "response": {"output": own, "usage": {"input_tokens": "@tokens"}}}
    else:
        yield from ({"message": {"content": piece}, "done": False} for piece in said)
        yield {"message": {"tool_calls": own[0]["tool_calls"]}, "done": True, "prompt_eval_count": "@tokens"}


def _pieces(text: str) -> list[str]:
    return [text[i : i + PIECE] for i in range(0, len(text), PIECE)]
