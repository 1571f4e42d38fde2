"""Whether time and memory grow in step with the input.

    python benchmarks/growth.py [--size 10000] [--shapes REGEX] [--stages REGEX] [--no-memory]

Each shape is made at `--size` characters, which 98% of real messages stay under, and at ten times that. A text stands
in a run as the user's words, the agent's, a command, a file, a result and an error. The shapes are ordinary ones,
awkward ones, and near-misses of every regular expression in the source. Each goes through each stage, which is measured
in CPU time and then, apart, in peak memory by `tracemalloc`. In step is 10 times; over 25 times is reported, with where
the time went, and makes the exit status 1. It needs a POSIX system.
"""

import argparse
import gc
import json
import logging
import os
import random
import re
import signal
import tempfile
import time
import traceback
import tracemalloc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from near_misses import patterns, slowest

from clew import Memory, WindowTooSmall
from clew.formats.messages import read_message
from clew.ledger.ledger import Ledger
from clew.recall.step_index import RunIndex
from clew.ui.viewer.render import Links
from clew.ui.viewer.render import markdown as rendered

Message = dict[str, Any]
Shape = Callable[[int], str | list[Message]]
WORST_RATIO = 25  # quadratic is 100; caches and the allocator take a linear stage to 15 or so
NOISE_SECONDS, NOISE_BYTES = 0.004, 100_000  # the least that the smaller input is taken to cost
GIVE_UP_SECONDS = 0.0006  # for each character, and a second more: a few times what the slowest linear stage takes
PROSE = "We must never use port {n}, so I changed src/app_{n}.py to {m}. The test_{m} failed because load() was slow.\n"
CODE = 'def load_{n}(path):\n    token = read("conf/{m}.toml")\n    return {{"key": token, "size": {n}}}\n\n'


def filled(template: str, length: int) -> str:
    numbers = random.Random(0)
    pieces = (template.format(n=n, m=numbers.randrange(10**5)) for n in range(length // len(template) + 1))
    return "".join(pieces)[:length]


def call(id: str, name: str, **arguments: Any) -> Message:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def exchange(words: str, calls: list[Message], result: str) -> list[Message]:
    results = [{"role": "tool", "tool_call_id": one["id"], "content": result} for one in calls]
    return [{"role": "assistant", "content": words, "tool_calls": calls}, *results]


def many_calls(result: str, length: int) -> list[Message]:
    return exchange("", [call(f"c{n}", "bash", command=f"cat src/a_{n}.py") for n in range(length // 40)], result)


def many_steps(length: int) -> list[Message]:
    steps = (
        [
            {"role": "user", "content": PROSE.format(n=n, m=n + 1)},
            *exchange(
                f"I found that a_{n} is {n}.", [call(f"c{n}", "bash", command=f"ls a_{n}")], "Error: no" * (n % 2)
            ),
        ]
        for n in range(length // 200)
    )
    return [message for step in steps for message in step]


def deep_json(length: int) -> str:
    return '{"password":' * (depth := min(length // 100, 900)) + json.dumps(["a1"] * (length // 8)) + "}" * depth


def shapes(wanted: str) -> Iterator[tuple[str, Shape]]:
    templates = {
        "prose": PROSE,
        "code": CODE,
        "Chinese": "端口改成{n}，不要用旧的密码。",
        "one line of prose": PROSE.replace("\n", " "),
        "one sentence": "and src/a_{n}.py is not {m} ",
        "one word": "a{m}B_",
        "one path": "dir{n}/",
        "short lines": "{n}\n",
        "a list": "- never use tool_{n}\n",
        "a table": "| a_{n} | {m} |\n|-|-|\n",
        "links": "[[note {n}]] [a](b{n}.md) r1:{n} ",
        "a chain of commands": "cd d{n} && rm f{m}.py; ",
        "a pipeline": "grep a{n} | ",
        "arguments": "--flag{n} a_{m}.py ",
        "a traceback": '  File "src/a_{n}.py", line {m}, in f\nValueError: bad {n}\n',
        "secrets": "password=hunter{m} ",
    }
    made: dict[str, Shape] = {name: partial(filled, template) for name, template in templates.items()}
    made |= {f"a run of {one!r}": partial(str.__mul__, one) for one in "aA1 \n\t.-_/\\\"'`*#<>[({|=:$密"}
    made |= {"deep JSON": deep_json, "many steps": many_steps}
    made |= {"many calls": partial(many_calls, "ok"), "many failed calls": partial(many_calls, "Error: no such file")}
    made["many parts"] = lambda length: [{"role": "user", "content": [{"type": "text", "text": "A."}] * (length // 20)}]
    yield from ((name, shape) for name, shape in made.items() if re.search(wanted, name))
    if re.search(wanted, "near-miss"):
        worst = sorted(set(map(slowest, set(patterns()))))
        yield from ((f"near-miss {miss.head!r} + {miss.unit!r}", miss.text) for miss, is_slow in worst if is_slow)
        yield "near-misses of all", lambda length: "\n".join(miss.text(length // 50) for miss, _ in worst)


def run_of(made: str | list[Message]) -> list[Message]:
    task = [{"role": "user", "content": "Mend the build."}, *exchange("", [call("a", "bash", command="ls")], "a.py")]
    if isinstance(made, str):
        made = [
            {"role": "user", "content": made},
            *exchange(made, [call("b", "bash", command=made)], "Exit code 1\nError: not found"),
            *exchange("", [call("c", "write_file", path="a.py", content=made)], made),
            *exchange("", [call("d", "bash", command="pytest")], f"Exit code 1\nError: {made}"),
        ]
    ending = exchange("It is done, and the tests pass.", [call("z", "bash", command="pytest -q")], "1 passed")
    return [*task, *made, *ending, {"role": "user", "content": "Which port did we use?"}]


@contextmanager
def prepared(stage: str, made: str | list[Message]) -> Iterator[Callable[[], object]]:
    """The stage's work. Those that go through `Memory` include the masking and the ledger that they rest on."""
    messages = run_of(made)
    with tempfile.TemporaryDirectory() as home, Memory(home) as memory:
        if stage in ("ledger", "passages"):
            steps = [replace(read_message(message).step, ref=f"r:{n}") for n, message in enumerate(messages, 1)]
        if stage == "mining":
            memory.add_run(messages, success=True)
            memory.sync(vectors=False)

        def taken_in(taker: Any) -> Any:
            for position, step in enumerate(steps):
                taker.add(step, position)
            return taker

        def coach() -> None:
            run = memory.run(coach="cues", archive=False)
            run.compose(messages[:-1])
            run.check(next(message for message in messages[3:] if message["role"] == "assistant"))

        def cut() -> None:
            with suppress(WindowTooSmall):
                memory.run(1000, coach="off", archive=False).compose(messages)

        yield {
            "masking": lambda: list(map(read_message, messages)),
            "ledger": lambda: taken_in(Ledger()).mine(),
            "passages": lambda: taken_in(RunIndex()),
            "coach": coach,
            "cut": cut,
            "mining": lambda: memory.learn(dry_run=True),
            "markdown": lambda: rendered(made if isinstance(made, str) else json.dumps(made), "a.md", Links(bool)),
        }[stage]


STAGES = ("masking", "ledger", "passages", "coach", "cut", "mining", "markdown")


class GaveUp(BaseException):
    pass


def seconds(stage: str, made: str | list[Message], patience: float) -> tuple[float, str]:
    """CPU time, and the line of Clew's at which most of it went."""
    places: Counter[str] = Counter()

    def sample(_: int, frame: Any) -> None:
        own = next((one for one, _ in traceback.walk_stack(frame) if "/clew/" in one.f_code.co_filename), frame)
        places[f"{Path(own.f_code.co_filename).name}:{own.f_lineno}"] += 1
        if time.process_time() - began > patience:
            raise GaveUp

    signal.signal(signal.SIGPROF, sample)
    began = time.process_time()
    with suppress(GaveUp):
        try:
            signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
            with prepared(stage, made) as work:
                places.clear()
                began = time.process_time()
                work()
                return time.process_time() - began, max(places, key=places.__getitem__, default="")
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return float("inf"), max(places, key=places.__getitem__)


def peak(stage: str, made: str | list[Message]) -> int:
    with prepared(stage, made) as work:
        tracemalloc.start()
        try:
            work()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def measured(stage: str, shape: Shape, size: int, memory: bool) -> dict[str, Any]:
    small, large = shape(size), shape(10 * size)
    for _ in range(2):  # a bad figure is taken again, since the first may have filled a cache
        (short, _), (long, place) = (seconds(stage, made, 1 + GIVE_UP_SECONDS * 10 * size) for made in (small, large))
        figures = {"seconds": long, "time": long / max(min(short, 1e9), NOISE_SECONDS), "at": place}
        if not WORST_RATIO < figures["time"] < float("inf"):
            break
    if memory and figures["time"] <= WORST_RATIO:
        low, high = peak(stage, small), peak(stage, large)
        figures |= {"megabytes": high / 1e6, "memory": high / max(low, NOISE_BYTES)}
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000)
    parser.add_argument("--shapes", default="")
    parser.add_argument("--stages", default="")
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    os.environ |= {"CLEW_ENCODER": "none", "CLEW_RERANKER": "none"}
    logging.disable()
    gc.set_threshold(150_000)  # as in the proxy; a full collection falls on one measurement or another by chance
    stages = [stage for stage in STAGES if re.search(arguments.stages, stage)]
    results, faults = defaultdict(list), 0
    for stage in stages:
        seconds(stage, filled(PROSE, 1000), 60)  # loads its code
    for name, shape in shapes(arguments.shapes):
        for stage in stages:
            results[stage].append(figures := measured(stage, shape, arguments.size, arguments.memory))
            if max(figures["time"], figures.get("memory", 0)) > WORST_RATIO:
                faults += 1
                print(json.dumps({"stage": stage, "shape": name} | figures, ensure_ascii=False), flush=True)
    for stage, rows in results.items():
        fields = ("time", "seconds", "memory", "megabytes")[: 4 if arguments.memory else 2]
        worst = {f"worst_{field}": round(max(row.get(field, 0) for row in rows), 2) for field in fields}
        print(json.dumps({"stage": stage, "shapes": len(rows)} | worst))
    return int(faults > 0)


if __name__ == "__main__":
    raise SystemExit(main())
