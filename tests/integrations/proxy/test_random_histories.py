"""Whatever a client does to its history, what the proxy sends on is a request that the provider takes."""

import os
import random
from base64 import b64encode
from statistics import median

import pytest
from providers.agents import BREAKPOINT, SCHEMA, SYSTEM, TASK
from standin import MESSAGES, OLLAMA, RESPONSES, calling
from taught import teach

WINDOW, TURNS = 6000, 30
SEEDS = range(int(os.getenv("CLEW_TEST_SEEDS", "3")))
BYTES = b64encode(random.Random(0).randbytes(30_000)).decode()


class Client:
    """Sends its whole history, which it grows, retries and rewinds by chance."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.history = self.opening()

    def chance(self, share):
        return self.dice.random() < share

    def words(self):
        lines = self.dice.choice([1, 5, 20, 20, 40, 400])
        return "\n".join(f"row {self.dice.randrange(999)} of src/part_{i}.py was loaded" for i in range(lines))

    def script(self, _):
        ids = (f"call_{self.dice.getrandbits(40)}" for _ in range(self.dice.choice([0, 1, 1, 1, 3])))
        calls = {id: {"path": self.words()} for id in ids}
        return calling("" if calls and self.chance(0.3) else self.words(), "read", calls)

    def go_on(self, answer, run):
        """A ref in the user's words brings a note."""
        calls = self.take(answer)
        asks = f"Look at {run}:{self.dice.randint(3, 9)} again." if not calls or self.chance(0.2) else None
        self.answer(calls, asks)


class Anthropic(Client):
    path = MESSAGES
    pending = ()  # a server's call that has yet to answer

    def opening(self):
        task = [self.text("<system-reminder>Be brief.</system-reminder>"), self.text(TASK)]
        return [{"role": "user", "content": task}, *[{"role": "system", "content": "On Linux."}] * self.chance(0.5)]

    def text(self, words):
        return {"type": "text", "text": words}

    def content(self):
        extras = [
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BYTES}},
            {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": self.words()}},
            {"type": "search_result", "source": "wiki", "title": "Rows", "content": [self.text(self.words())]},
        ]
        return [self.text(self.words()), *[self.dice.choice(extras)] * self.chance(0.15)]

    def request(self):
        *earlier, last = self.history
        blocks = [self.text(last["content"])] if isinstance(last["content"], str) else last["content"]
        return {
            "max_tokens": 200,
            "system": [self.text(SYSTEM) | BREAKPOINT],
            "tools": [{"name": "read", "input_schema": SCHEMA}],
            "thinking": {"type": "adaptive"},
            "messages": [*earlier, last | {"content": [*blocks[:-1], blocks[-1] | BREAKPOINT]}],
        }

    def take(self, answer):
        blocks = answer["content"]
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        said = [block for message in self.history if message["role"] == "assistant" for block in message["content"]]
        answered = {block.get("tool_use_id") for block in said}
        pending = [b["id"] for b in said if b["type"] == "server_tool_use" and b["id"] not in answered]
        if not pending and self.chance(0.2):
            pending = [f"srvtoolu_{self.dice.getrandbits(40)}"]
            blocks.append({"type": "server_tool_use", "id": pending[0], "name": "code_execution", "input": {}})
        if pending and (not calls or self.chance(0.5)):
            blocks.append({"type": "code_execution_tool_result", "tool_use_id": pending.pop(), "content": self.words()})
        self.pending = pending
        self.history.append({"role": "assistant", "content": blocks})
        return calls

    def answer(self, calls, asks):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": self.content()} for id in calls]
        if not self.pending:
            blocks += [self.text(asks)] if asks else []
            blocks += [self.text("<system-reminder>Keep a list.</system-reminder>")] * self.chance(0.2)
        self.history.append({"role": "user", "content": blocks})
        self.history += [{"role": "system", "content": "A hook spoke."}] * self.chance(0.3)


class Responses(Client):
    path = RESPONSES

    def opening(self):
        setting = {"role": "user", "content": "<environment_context>Linux</environment_context>"}
        return [{"role": "developer", "content": "Be brief."}, setting, {"role": "user", "content": TASK}]

    def content(self):
        extras = [
            {"type": "input_image", "image_url": f"data:image/png;base64,{BYTES}"},
            {"type": "input_file", "filename": "a.pdf", "file_data": f"data:application/pdf;base64,{BYTES}"},
        ]
        return [{"type": "input_text", "text": self.words()}, *[self.dice.choice(extras)] * self.chance(0.15)]

    def request(self):
        tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]
        return {"instructions": SYSTEM, "tools": tools, "reasoning": {"effort": "low"}, "input": self.history}

    def take(self, answer):
        items = answer["output"]
        if len(items) > 2 and self.chance(0.2):
            search = {"execution": "server", "call_id": None}
            items[2:2] = [search | {"type": "tool_search_call"}, search | {"type": "tool_search_output", "tools": []}]
        elif items[1]["type"] == "message" and self.chance(0.2):
            shell = {"call_id": f"hosted_{len(self.history)}", "type": "shell_call"}
            items[2:2] = [shell, shell | {"type": "shell_call_output", "output": [{"stdout": self.words()}]}]
        self.history += items
        return [item["call_id"] for item in items if item["type"] == "function_call"]

    def answer(self, calls, asks):
        self.history += [{"role": "developer", "content": "A hook spoke."}] * self.chance(0.3)
        self.history += [{"type": "function_call_output", "call_id": id, "output": self.content()} for id in calls]
        self.history += [{"role": "user", "content": asks}] if asks else []


class Ollama(Client):
    path = OLLAMA

    def opening(self):
        return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": TASK}]

    def request(self):
        tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
        return {"tools": tools, "think": True, "stream": False, "messages": self.history}

    def take(self, answer):
        self.history.append(answer["message"])
        return answer["message"].get("tool_calls", [])

    def answer(self, calls, asks):
        self.history += [{"role": "tool", "tool_name": "read", "content": self.words()} for _ in calls]
        self.history += [{"role": "user", "content": asks, "images": [BYTES] * self.chance(0.3)}] if asks else []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("memory_works", [True, False])
@pytest.mark.parametrize("shape", [Anthropic, Responses, Ollama])
def test_a_random_history_stays_valid(serve, provider, proxy_home, caplog, shape, memory_works, seed):
    if not memory_works:
        proxy_home.write_text("not a folder")
    client, proxy, ends = shape(seed), serve(WINDOW), []
    provider.script = client.script
    for turn in range(TURNS):
        proxy = serve(WINDOW) if turn == TURNS // 2 else proxy
        answer = proxy.http.post(client.path, json={"model": "m", **client.request()})
        assert answer.is_success and not provider.refusals, (turn, answer.text, provider.refusals)
        assert TASK in provider.chats[-1].text
        ends.append(len(client.history))
        if client.chance(0.15):  # a retry, or a rewind
            del ends[max(len(ends) - client.dice.choice([0, 0, 1, 4]), 1) :]
            del client.history[ends.pop() :]
        else:
            client.go_on(answer.json(), answer.headers.get("x-clew-run"))

    assert ("memory failed" not in caplog.text) == memory_works
    assert any("<clew-ledger>" in request.text for request in provider.chats) == memory_works
    assert median(request.tokens for request in provider.chats) < WINDOW * (1 if memory_works else 1.5)


@pytest.mark.parametrize("shape", [Anthropic, Responses, Ollama])
def test_a_dose_of_lessons_keeps_its_place_and_the_history_valid(serve, provider, proxy_home, monkeypatch, shape):
    monkeypatch.setenv("CLEW_DOSE", "full")
    teach(proxy_home, "rows", "profiling", "Count the rows first.")
    client, proxy = shape(0), serve(WINDOW)
    provider.script = client.script
    for _ in range(TURNS // 2):
        answer = proxy.http.post(client.path, json={"model": "m", **client.request()})
        assert answer.is_success and not provider.refusals
        assert provider.chats[-1].text.partition(TASK)[0].count("Count the rows") == 1
        client.go_on(answer.json(), answer.headers.get("x-clew-run"))
    assert "<clew-ledger>" in provider.chats[-1].text
