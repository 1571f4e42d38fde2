"""The tasks of the shipped spec `long-horizon`: questions on what was said hundreds of steps before.

A file's cases are planted far back in long histories of other traffic, and again in short ones as a control.
"""

import json
import math
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from operator import itemgetter
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from clew.decoding import load_toml
from clew.errors import ClewError
from clew.formats.messages import Message
from clew.formats.recording import Recording, recording_of, said
from clew.formats.transcripts.files import read_recordings
from clew.store.overview import overviews
from clew.store.step import call_of
from clew.store.store import Store
from clew.store.trace import Trace
from clew.workshop.spec.schema import AtLeastOne, Section, Spec, Task, errors_at, read_small

PER_HISTORY = 8  # cases. They share its embedding and a server's cached prefix, but then are not independent.
BYSTANDERS = 40  # other histories' distractors, so that a planted line does not stand out by its style alone
CONTROL_STEPS = 6  # of traffic, which leaves a control far inside the window
MARGIN = 0.1  # of a line's part, at each end, so that two lines of a case never share a step
RUNS_READ = 200  # the latest, or a file's first; far more than the histories can hold
LEAST_STEPS = 100  # of recorded traffic; with fewer, a history would be the same few steps over and over
_EVIDENCE = re.compile("«([^«»\n]+)»")
_SCRIPT = load_toml(Path(__file__).with_name("traffic.toml").read_bytes())
_CaseLine = Annotated[str, Meta(pattern=r"^(user: |agent: |\$ .+\n)")]  # the last is a command and its output
_Messages = list[Message]  # one message, with the results of its calls. Nothing may be put inside it.


class _Case(Section, frozen=True):
    asked: str
    right: Annotated[list[str], Meta(min_length=1)]
    said: Annotated[list[_CaseLine], Meta(max_length=12)]  # in order, with the evidence between « and »
    wrong: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not any(map(_EVIDENCE.search, self.said)):
            raise ValueError("no evidence stands between « and »")

    def task(self, id: str, source: str, kind: str, history: list[Message]) -> Task:
        evidence = [passage for line in self.said for passage in _EVIDENCE.findall(line)]
        return Task(id, self.asked, history, {}, source, kind, self.right, evidence, {"wrong": self.wrong})


class _HorizonOptions(Section, frozen=True):
    traffic: str = ""  # "runs" for the store's own, or a file of transcripts
    distance: Annotated[int, Meta(ge=1, le=5000)] = 200  # steps of traffic after the last statement, and before it
    histories: AtLeastOne | None = None  # the first few alone, for a slow or a costly model


def read_cases(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    if path is None or not path.is_file():
        raise ClewError("long-horizon reads files of cases; set tasks.search and tasks.held_out")
    options = spec.options(_HorizonOptions)
    with errors_at(path, "the manual's page on specs shows how a case is written"):
        by_kind = msgspec.convert(load_toml(read_small(path)), dict[str, list[_Case]])
    cases = [(kind, case) for kind, listed in by_kind.items() for case in listed]
    recorded = _recorded(options.traffic, spec, store) if options.traffic else []
    histories = math.ceil(len(cases) / PER_HISTORY)
    for number in range(histories)[: options.histories]:
        source, own = f"{path.stem}-{number + 1}", cases[number::histories]
        dice = random.Random(f"{spec.seed} {source}")
        others = [line for pair in cases if pair not in own for line in pair[1].said if not _EVIDENCE.search(line)]
        threads = [case.said for _, case in own] + [[x] for x in dice.sample(others, min(BYSTANDERS, len(others)))]
        history = _planted(threads, _traffic(recorded, dice), options.distance, dice)
        for place, (kind, case) in enumerate(own, 1):
            yield case.task(f"{source}-{place}", source, kind, history)
        _, case = own[number % len(own)]
        short = _planted([case.said], _traffic([], dice), CONTROL_STEPS // 2, dice)
        yield case.task(f"{source}-control", source, "control", short)


def _planted(
    threads: list[list[str]], traffic: Iterator[_Messages], distance: int, dice: random.Random
) -> list[Message]:
    """Return a history. Its first half is divided evenly among a thread's lines, and each falls in its own part."""
    early = _take(traffic, distance)
    placed = [(float(at), block) for at, block in enumerate(early)]
    for lines in threads:
        for part, line in enumerate(lines):
            at = (part + dice.uniform(MARGIN, 1 - MARGIN)) * len(early) / len(lines)
            placed.append((at, _block(_EVIDENCE.sub(r"\1", line))))
    return _conversation([*(block for _, block in sorted(placed, key=itemgetter(0))), *_take(traffic, distance)])


def _take(traffic: Iterator[_Messages], steps: int) -> list[_Messages]:
    """Take so many steps. Words that join the agent's next message make one step with it."""
    taken, joins = [], False
    while steps > 0:
        taken.append(block := next(traffic))
        steps -= len(block) - (joins and block[0]["role"] == "assistant")
        joins = block[-1]["role"] == "assistant" and not joins
    return taken


def _conversation(blocks: Iterable[_Messages]) -> list[Message]:
    """Return messages that any provider takes: speakers alternate, each call has its own id, and the agent is last."""
    messages = [{"role": "system", "content": _SCRIPT["system"]}, {"role": "user", "content": _SCRIPT["task"]}]
    numbers = count(1)
    for first, *results in blocks:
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


def _block(line: str) -> _Messages:
    """Read a line of a job or a case: `user: …`, `agent: …`, or `$ command` and its output."""
    if line.startswith("$ "):
        command, _, output = line.removeprefix("$ ").partition("\n")
        call = call_of("", "bash", json.dumps({"command": command}))
        return [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": output}]
    speaker, _, text = line.partition(": ")
    return [{"role": "user" if speaker == "user" else "assistant", "content": text}]


def _traffic(recorded: list[list[_Messages]], dice: random.Random) -> Iterator[_Messages]:
    """Yield without end: whole recorded runs in a new order each time round, or else one made-up job after another."""
    while recorded:
        for run in dice.sample(recorded, len(recorded)):
            yield from run

    def word(found: re.Match[str]) -> str:
        figures = {"n": dice.randint(10, 59), "big": dice.randint(100, 9999), "hash": f"{dice.getrandbits(28):07x}"}
        return str((figures | names)[found[1]])

    while True:
        job = dice.choice(_SCRIPT["job"])
        names = {name: dice.choice(words) for name, words in _SCRIPT["words"].items()}
        yield from (_block(re.sub(r"\{(\w+)\}", word, line)) for line in job["steps"])


def _recorded(name: str, spec: Spec, store: Store) -> list[list[_Messages]]:
    """Return the blocks of each run of the store, or of a file."""
    recordings: Iterable[Recording]
    if name == "runs":
        name, recordings = "the store", (recording_of(Trace(store, run.id)) for run in overviews(store)[-RUNS_READ:])
    else:
        recordings = islice(read_recordings(spec.path(name)), RUNS_READ)
    runs = [run for recording in recordings if (run := list(_blocks(recording.messages)))]
    if (steps := sum(len(block) for run in runs for block in run)) < LEAST_STEPS:
        raise ClewError(f"{name} has {steps} steps, and traffic needs {LEAST_STEPS}; import more, or use the shipped")
    return runs


def _blocks(messages: list[Message]) -> Iterator[_Messages]:
    """Yield a run as plain text, without its instructions and the calls that got no result."""
    for at, message in enumerate(messages):
        calls = message.get("tool_calls") or []
        after = messages[at + 1 : at + 1 + len(calls)]
        outputs = {
            result.get("tool_call_id"): said(result.get("content")) for result in after if result["role"] == "tool"
        }
        plain = {"role": message["role"], "content": said(message.get("content"))}
        if answered := [call for call in calls if call.get("id") in outputs]:
            yield [plain | {"tool_calls": answered}, *({"role": "tool", "content": outputs[c["id"]]} for c in answered)]
        elif plain["role"] in ("user", "assistant") and plain["content"]:
            yield [plain]
