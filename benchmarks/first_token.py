"""What the proxy adds to the first streamed token, on each route.

    python benchmarks/first_token.py RUNS.jsonl.gz [--window 8000] [--runs 6]

Each request of the recorded runs is sent twice: straight to an upstream that streams the recorded reply at once, and
through a real `clew serve`. The figure is the difference in the time to the first text.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx2
from traffic import Message, recorded_runs

PATHS = {
    "chat": "/v1/chat/completions",
    "anthropic": "/v1/messages",
    "responses": "/v1/responses",
    "ollama": "/api/chat",
}
BETWEEN_SECONDS = 0.02  # far less than a model and a tool take, in which the proxy may work ahead


def calls(message: Message) -> Iterator[tuple[str, str, Any]]:
    for call in message.get("tool_calls") or []:
        yield call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])


def spelt(format: str, message: Message) -> list[Message]:
    role, text = message["role"], message.get("content") or ""
    if format == "anthropic":
        if role == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
            return [{"role": "user", "content": [result]}]
        uses = [{"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in calls(message)]
        return [{"role": role, "content": [{"type": "text", "text": text}] * bool(text) + uses}]
    if format == "responses":
        if role == "tool":
            return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": text}]
        return [{"type": "message", "role": role, "content": text}] * bool(text) + [
            {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(given)}
            for id, name, given in calls(message)
        ]
    if format == "ollama":
        uses = [{"function": {"name": name, "arguments": given}} for _, name, given in calls(message)]
        return [{"role": role, "content": text, "tool_calls": uses}]
    return [message]


def chunks(format: str, reply: Message) -> list[Any]:
    own = spelt(format, reply)
    if format == "anthropic":
        blocks = enumerate(own[0]["content"])
        starts = [{"type": "content_block_start", "index": i, "content_block": block} for i, block in blocks]
        return [*starts, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}]
    if format == "responses":
        return [{"type": "response.output_text.delta"}, {"type": "response.completed", "response": {"output": own}}]
    if format == "ollama":
        return [{"message": own[0], "done": False}, {"message": {}, "done": True}]
    return [{"choices": [{"delta": reply}]}, {"choices": [{"finish_reason": "stop"}]}]


class Upstream(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    kind, pieces = "", []

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(f"HTTP/1.1 200 OK\r\ncontent-type: {self.kind}\r\ntransfer-encoding: chunked\r\n\r\n".encode())
        for piece in [*self.pieces, b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def log_message(self, *_: object) -> None:
        pass


def first_token(client: httpx2.Client, url: str, body: bytes) -> float:
    began = time.perf_counter()
    with client.stream("POST", url, content=body) as answer:
        pieces = answer.raise_for_status().iter_raw()
        next(pieces)
        taken = time.perf_counter() - began
        list(pieces)
    return 1000 * taken


def added(format: str, runs: list[list[Message]], direct: str, proxied: str) -> Iterator[float]:
    lines = format == "ollama"
    Upstream.kind = "application/x-ndjson" if lines else "text/event-stream"
    with httpx2.Client(trust_env=False, timeout=60) as client:
        for run in runs:
            history: list[Message] = []
            for message in run:
                if message["role"] == "assistant" and history:
                    fields = {"model": "m", "stream": True, "input" if format == "responses" else "messages": history}
                    texts, body = map(json.dumps, chunks(format, message)), json.dumps(fields).encode()
                    Upstream.pieces = [(f"{text}\n" if lines else f"data: {text}\n\n").encode() for text in texts]
                    without = first_token(client, direct + PATHS[format], body)
                    yield first_token(client, proxied + PATHS[format], body) - without
                    time.sleep(BETWEEN_SECONDS)
                history += spelt(format, message)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--window", default="8000")
    parser.add_argument("--runs", type=int, default=6)
    arguments = parser.parse_args()
    runs = recorded_runs(arguments.file)[: arguments.runs]
    upstream = ThreadingHTTPServer(("127.0.0.1", 0), Upstream)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    direct = f"http://127.0.0.1:{upstream.server_port}"
    command = [sys.executable, "-m", "clew", "serve", "--upstream", direct, "--port", "0", "--window", arguments.window]
    for format in PATHS:
        with (
            tempfile.TemporaryDirectory() as home,
            subprocess.Popen(command, env=os.environ | {"CLEW_HOME": home}, stdout=subprocess.PIPE, text=True) as proxy,
        ):
            try:
                times = list(added(format, runs, direct, proxy.stdout.readline().split()[-1].removesuffix("/v1")))
            finally:
                proxy.terminate()
                proxy.wait()
            traces = [file.read_text(encoding="utf-8") for file in Path(home).glob("runs/*.jsonl")]
        figures = {"route": format, "requests": len(times), "runs": len(traces)}
        figures["cuts"] = sum(trace.count('{"type":"cut"') for trace in traces)
        figures |= {
            "p50_ms": round(statistics.median(times), 1),
            "p95_ms": round(statistics.quantiles(times, n=20)[-1], 1),
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
