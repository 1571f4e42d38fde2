"""The work that goes on around the planted statements: generated, or taken from recorded runs."""

import json
import random
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import count
from typing import Any

from clew.errors import ClewError
from clew.formats.openai import Message
from clew.formats.recording import Recording, parts

LEAST_STEPS = 100  # of recorded traffic; with fewer, a history would be the same few steps over and over
Exchange = list[Message]  # one message, with the results of its calls. Nothing may be put inside it.


def opening() -> list[Message]:
    script = _script()
    return [{"role": "system", "content": script["system"]}, *spoken(f"user: {script['task']}")]


def spoken(line: str) -> Exchange:
    """A line of a job or a case: `user: …`, `agent: …`, or `$ command` and its output."""
    if line.startswith("$ "):
        command, _, output = line.removeprefix("$ ").partition("\n")
        call = {
            "id": "",
            "type": "function",
            "function": {"name": "bash", "arguments": json.dumps({"command": command})},
        }
        return [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": output}]
    speaker, _, text = line.partition(": ")
    return [{"role": "user" if speaker == "user" else "assistant", "content": text}]


def generated(dice: random.Random) -> Iterator[Exchange]:
    """Without end: one job after another, each with names and figures of its own."""
    script = _script()
    while True:
        job, names = dice.choice(script["job"]), {name: dice.choice(words) for name, words in script["words"].items()}
        yield from (spoken(_filled(line, names, dice)) for line in job["steps"])


def recorded(recordings: Iterable[Recording], origin: str) -> list[list[Exchange]]:
    """Each run's exchanges, as plain text and without its instructions."""
    runs = [run for recording in recordings if (run := list(_exchanges(recording.messages)))]
    if (steps := sum(len(exchange) for run in runs for exchange in run)) < LEAST_STEPS:
        raise ClewError(f"{origin} has {steps} steps, and traffic needs {LEAST_STEPS}; import more, or use the shipped")
    return runs


def replayed(runs: Sequence[list[Exchange]], dice: random.Random) -> Iterator[Exchange]:
    """Without end: whole runs, in a new order each time round."""
    while True:
        for run in dice.sample(runs, len(runs)):
            yield from run


def conversation(exchanges: Iterable[Exchange]) -> list[Message]:
    """Messages that any provider takes: speakers alternate, each call has its own id, and the agent speaks last."""
    messages, numbers = opening(), count(1)
    for first, *results in exchanges:
        last, message = messages[-1], dict(first)
        ids = [f"call{next(numbers):05}" for _ in results]
        if results:
            message["tool_calls"] = [call | {"id": id} for call, id in zip(first["tool_calls"], ids, strict=True)]
        if last["role"] == message["role"] == "assistant":
            message["content"] = f"{messages.pop()['content']}\n\n{message['content']}".strip()
        elif last["role"] != "assistant" and message["role"] == "user":
            messages.append({"role": "assistant", "content": "Understood."})
        messages += [message, *(result | {"tool_call_id": id} for result, id in zip(results, ids, strict=True))]
    return messages if messages[-1]["role"] == "assistant" else [*messages, {"role": "assistant", "content": "Done."}]


def _exchanges(messages: list[Message]) -> Iterator[Exchange]:
    """A call that got no result is dropped."""
    for at, message in enumerate(messages):
        calls = message.get("tool_calls") or []
        after = messages[at + 1 : at + 1 + len(calls)]
        outputs = {result.get("tool_call_id"): _text(result) for result in after if result["role"] == "tool"}
        plain = {"role": message["role"], "content": _text(message)}
        if answered := [call for call in calls if call.get("id") in outputs]:
            yield [plain | {"tool_calls": answered}, *({"role": "tool", "content": outputs[c["id"]]} for c in answered)]
        elif plain["role"] in ("user", "assistant") and plain["content"]:
            yield [plain]


def _text(message: Message) -> str:
    return "\n".join(part["text"] for part in parts(message.get("content")) if "text" in part)


def _filled(line: str, names: dict[str, str], dice: random.Random) -> str:
    def word(found: re.Match[str]) -> str:
        figures = {"n": dice.randint(10, 59), "big": dice.randint(100, 9999), "hash": f"{dice.getrandbits(28):07x}"}
        return str((figures | names)[found[1]])

    return re.sub(r"\{(\w+)\}", word, line)


@cache
def _script() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("traffic.toml").read_text(encoding="utf-8"))
