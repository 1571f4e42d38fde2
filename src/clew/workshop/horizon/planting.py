"""The reader: it plants a file's cases far back in long histories, and again in short ones as a control."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from clew.errors import ClewError
from clew.formats.files import read_recordings
from clew.formats.openai import Message
from clew.formats.stored import recording_of
from clew.trace.browsing import overviews
from clew.trace.store import Store
from clew.trace.traces import Traces
from clew.workshop.horizon import traffic
from clew.workshop.horizon.cases import Case, read_cases
from clew.workshop.horizon.traffic import Exchange
from clew.workshop.readers.files import options_of
from clew.workshop.spec import Spec
from clew.workshop.task import Task

CONTROL = "control"
PER_HISTORY = 8  # cases. They share its embedding and a server's cached prefix, but then are not independent.
BYSTANDERS = 40  # other histories' distractors, so that a planted line does not stand out by its style alone
CONTROL_STEPS = 6  # of traffic, which leaves a control far inside the window
MARGIN = 0.1  # of a line's part, at each end, so that two lines of a case never share a step
RUNS_READ = 200  # the latest, or a file's first; far more than the histories can hold


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    traffic: str = ""  # "runs" for the store's own, or a file of transcripts
    distance: Annotated[int, Meta(ge=1, le=5000)] = 200  # steps of traffic after the last statement, and before it
    histories: Annotated[int, Meta(ge=1)] | None = None  # the first few alone, for a slow or a costly model


def read(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    if path is None:
        raise ClewError("long-horizon reads files of cases; set tasks.search and tasks.held_out")
    options = options_of(spec, Options)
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
        short = _planted([case.lines], traffic.generated(dice), CONTROL_STEPS // 2, dice)
        yield _task(f"{source}-{CONTROL}", source, CONTROL, case, short)


def _traffic(name: str, spec: Spec, store: Store) -> Callable[[random.Random], Iterator[Exchange]]:
    if not name:
        return traffic.generated
    if name != "runs":
        return partial(traffic.replayed, traffic.recorded(islice(read_recordings(spec.path(name)), RUNS_READ), name))
    with closing(Traces(store)) as traces:
        latest = (recording_of(traces.get(run.id)) for run in overviews(store)[-RUNS_READ:])
        return partial(traffic.replayed, traffic.recorded(latest, "the store"))


def _planted(
    threads: Sequence[list[str]], flow: Iterator[Exchange], distance: int, dice: random.Random
) -> list[Message]:
    """The first half of the traffic is divided evenly among a thread's lines, and each falls somewhere in its part."""
    early = _taken(flow, distance)
    placed = [(float(at), exchange) for at, exchange in enumerate(early)]
    for lines in threads:
        places = [(part + dice.uniform(MARGIN, 1 - MARGIN)) * len(early) / len(lines) for part in range(len(lines))]
        placed += zip(places, map(traffic.spoken, lines), strict=True)
    ordered = [exchange for _, exchange in sorted(placed, key=lambda pair: pair[0])]
    return traffic.conversation([*ordered, *_taken(flow, distance)])


def _taken(flow: Iterator[Exchange], steps: int) -> list[Exchange]:
    """Words that join the agent's next message make one step with it."""
    taken: list[Exchange] = []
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
