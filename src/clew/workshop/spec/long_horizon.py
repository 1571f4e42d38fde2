"""The tasks of the shipped spec `long-horizon`: questions on what was said hundreds of steps before."""

import json
import math
import random
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from importlib.resources import files
from itertools import count, islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from clew.decoding import load_toml
from clew.errors import ClewError
from clew.formats.messages import Message
from clew.formats.recording import Recording, parts, recording_of
from clew.formats.transcripts.files import read_recordings
from clew.store.overview import overviews
from clew.store.store import Store
from clew.store.traces import Traces
from clew.workshop.spec.schema import SIZE_LIMIT, Spec, Task
from clew.workshop.spec.tables import options_of

_EVIDENCE = re.compile("«([^«»\n]+)»")
Line = Annotated[str, Meta(pattern=r"^(user: |agent: |\$ .+\n)")]  # the last is a command and its output


class Case(Struct, frozen=True, forbid_unknown_fields=True):
    asked: str
    right: Annotated[list[str], Meta(min_length=1)]
    said: Annotated[list[Line], Meta(max_length=12)]  # in order, with the evidence between « and »
    wrong: list[str] = []

    def __post_init__(self) -> None:
        if not self.evidence:
            raise ValueError("no evidence stands between « and »")

    @property
    def evidence(self) -> list[str]:
        return [passage for line in self.said for passage in _EVIDENCE.findall(line)]

    @property
    def lines(self) -> list[str]:
        return [_EVIDENCE.sub(r"\1", line) for line in self.said]

    @property
    def distractors(self) -> list[str]:
        return [line for line in self.said if not _EVIDENCE.search(line)]


def read_cases(path: Path) -> dict[str, list[Case]]:
    """By kind. An error quotes nothing of the file, which may be held out."""
    try:
        if path.stat().st_size > SIZE_LIMIT:
            raise ValueError("a file of cases may have 1 MiB at most")
        return msgspec.convert(load_toml(path.read_bytes()), dict[str, list[Case]])
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ClewError(f"{path}: {error}; docs/long-horizon.md shows how a case is written") from None


LEAST_STEPS = 100  # of recorded traffic; with fewer, a history would be the same few steps over and over
Block = list[Message]  # one message, with the results of its calls. Nothing may be put inside it.


def opening() -> list[Message]:
    script = _script()
    return [{"role": "system", "content": script["system"]}, *spoken(f"user: {script['task']}")]


def spoken(line: str) -> Block:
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


def generated(dice: random.Random) -> Iterator[Block]:
    """Without end: one job after another, each with names and figures of its own."""
    script = _script()
    while True:
        job, names = dice.choice(script["job"]), {name: dice.choice(words) for name, words in script["words"].items()}
        yield from (spoken(_filled(line, names, dice)) for line in job["steps"])


def recorded(recordings: Iterable[Recording], origin: str) -> list[list[Block]]:
    """Each run's exchanges, as plain text and without its instructions."""
    runs = [run for recording in recordings if (run := list(_exchanges(recording.messages)))]
    if (steps := sum(len(exchange) for run in runs for exchange in run)) < LEAST_STEPS:
        raise ClewError(f"{origin} has {steps} steps, and traffic needs {LEAST_STEPS}; import more, or use the shipped")
    return runs


def replayed(runs: Sequence[list[Block]], dice: random.Random) -> Iterator[Block]:
    """Without end: whole runs, in a new order each time round."""
    while True:
        for run in dice.sample(runs, len(runs)):
            yield from run


def conversation(exchanges: Iterable[Block]) -> list[Message]:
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


def _exchanges(messages: list[Message]) -> Iterator[Block]:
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


CONTROL = "control"
PER_HISTORY = 8  # cases. They share its embedding and a server's cached prefix, but then are not independent.
BYSTANDERS = 40  # other histories' distractors, so that a planted line does not stand out by its style alone
CONTROL_STEPS = 6  # of traffic, which leaves a control far inside the window
MARGIN = 0.1  # of a line's part, at each end, so that two lines of a case never share a step
RUNS_READ = 200  # the latest, or a file's first; far more than the histories can hold


class HorizonOptions(Struct, frozen=True, forbid_unknown_fields=True):
    traffic: str = ""  # "runs" for the store's own, or a file of transcripts
    distance: Annotated[int, Meta(ge=1, le=5000)] = 200  # steps of traffic after the last statement, and before it
    histories: Annotated[int, Meta(ge=1)] | None = None  # the first few alone, for a slow or a costly model


def read(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    if path is None:
        raise ClewError("long-horizon reads files of cases; set tasks.search and tasks.held_out")
    options = options_of(spec, HorizonOptions)
    cases = [(kind, case) for kind, listed in read_cases(path).items() for case in listed]
    flow, histories = _traffic(options.traffic, spec, store), math.ceil(len(cases) / PER_HISTORY)
    for number in range(histories)[: options.histories]:
        source, own = f"{path.stem}-{number + 1}", cases[number::histories]
        dice = random.Random(f"{spec.seed} {source}")
        others = [line for kind, case in cases if (kind, case) not in own for line in case.distractors]
        threads = [case.lines for _, case in own] + [[x] for x in dice.sample(others, min(BYSTANDERS, len(others)))]
        history = _planted(threads, flow(dice), options.distance, dice)
        for place, (kind, case) in enumerate(own, 1):
            yield _task(f"{source}-{place}", source, kind, case, history)
        _, case = own[number % len(own)]
        short = _planted([case.lines], generated(dice), CONTROL_STEPS // 2, dice)
        yield _task(f"{source}-{CONTROL}", source, CONTROL, case, short)


def _traffic(name: str, spec: Spec, store: Store) -> Callable[[random.Random], Iterator[Block]]:
    if not name:
        return generated
    if name != "runs":
        return partial(replayed, recorded(islice(read_recordings(spec.path(name)), RUNS_READ), name))
    with closing(Traces(store)) as traces:
        latest = (recording_of(traces.get(run.id)) for run in overviews(store)[-RUNS_READ:])
        return partial(replayed, recorded(latest, "the store"))


def _planted(threads: Sequence[list[str]], flow: Iterator[Block], distance: int, dice: random.Random) -> list[Message]:
    """The first half of the traffic is divided evenly among a thread's lines, and each falls somewhere in its part."""
    early = _taken(flow, distance)
    placed = [(float(at), exchange) for at, exchange in enumerate(early)]
    for lines in threads:
        places = [(part + dice.uniform(MARGIN, 1 - MARGIN)) * len(early) / len(lines) for part in range(len(lines))]
        placed += zip(places, map(spoken, lines), strict=True)
    ordered = [exchange for _, exchange in sorted(placed, key=lambda pair: pair[0])]
    return conversation([*ordered, *_taken(flow, distance)])


def _taken(flow: Iterator[Block], steps: int) -> list[Block]:
    """Words that join the agent's next message make one step with it."""
    taken: list[Block] = []
    joins = False
    while steps > 0:
        taken.append(exchange := next(flow))
        steps -= len(exchange) - (joins and exchange[0]["role"] == "assistant")
        joins = exchange[-1]["role"] == "assistant" and not joins
    return taken


def _task(id: str, source: str, kind: str, case: Case, history: list[Message]) -> Task:
    hidden = {"wrong": case.wrong}
    return Task(
        id, case.asked, history, source=source, kind=kind, answers=case.right, evidence=case.evidence, hidden=hidden
    )
