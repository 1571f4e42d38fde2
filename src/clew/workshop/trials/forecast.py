"""Forecast what trials will cost, how long they will take, and what they can detect."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from clew.formats.messages import read_message
from clew.store.records import measure, total
from clew.window.layout import cached_cost
from clew.window.meter import Meter
from clew.workshop.spec.schema import per_history
from clew.workshop.statistics import MEASURES, RISK, estimate, paired
from clew.workshop.trials.experiment import Sitting, amounts_of, charged, limits_passed
from clew.workshop.trials.trial import Bill, Job, TrialResult

POWER = 0.8
EXPERIMENTS = 400  # for each effect that is tried, which knows the power to about two points
HALVINGS = 9  # which finds the effect to within a fiftieth of itself
SMALLEST = 1e-4  # effect; the halving is of logarithms, so that fine scores get fine answers


class Spread(Struct, frozen=True):
    """How the differences between two arms vary."""

    variance: float  # of a task's, with its repeats averaged
    shared: float  # the part of that which the tasks of a source have in common
    unseen: float = 1  # as `estimate` takes it
    discrete: bool = True  # whether a task can only be won, lost or drawn


def spread_of(clusters: Sequence[Sequence[float]], unseen: float, usual: Spread) -> Spread:
    """By a one-way analysis of variance. What the sample is too small to show is as in `usual`."""
    values = [value for cluster in clusters for value in cluster]
    tasks, sources, mean = len(values), len(clusters), fmean(values)
    total = sum((value - mean) ** 2 for value in values)
    variance, shared = (total + unseen**2) / tasks, usual.shared  # a pilot in which all agree has still missed some
    if total and 2 < sources <= tasks / 2:
        between = sum(len(cluster) * (fmean(cluster) - mean) ** 2 for cluster in clusters)
        among, within = between / (sources - 1), (total - between) / (tasks - sources)
        size = (tasks - sum(len(cluster) ** 2 for cluster in clusters) / tasks) / (sources - 1)
        shared = min(max((among - within) / (among + (size - 1) * within), 0), 1)
    return Spread(variance, shared, unseen, unseen == 1 and set(values) <= {-1, 0, 1})


def detectable(sizes: Sequence[int], spread: Spread, risk: float) -> float | None:
    """For clusters of these sizes. None if not even the largest effect would be found."""
    low, high = SMALLEST, 1.0
    if _power(high, sizes, spread, risk) < POWER:
        return None
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _power(middle, sizes, spread, risk) < POWER else (low, middle)
    return high


def _power(effect: float, sizes: Sequence[int], spread: Spread, risk: float) -> float:
    dice, edges = np.random.default_rng(0), np.cumsum([0, *sizes]).tolist()  # the same luck for every effect
    variance = min(spread.variance, 1 - effect**2)  # as much as differences from -1 to 1 can have
    found = 0
    for _ in range(EXPERIMENTS):
        means = np.repeat(dice.normal(effect, math.sqrt(variance * spread.shared), len(sizes)), sizes)
        if spread.discrete:
            disagreeing, luck = np.maximum(variance + effect**2, abs(means)), dice.random(edges[-1])
            values = (luck < (disagreeing + means) / 2) * 1.0 - (1 - luck < (disagreeing - means) / 2)
        else:
            values = dice.normal(means, math.sqrt(variance * (1 - spread.shared)))
        flat = values.tolist()
        ends = estimate([flat[start:end] for start, end in pairwise(edges)], spread.unseen).interval(risk)
        found += ends is not None and ends[0] > 0
    return found / EXPERIMENTS


PILOT = 10  # tasks; fewer say too little of how the arms differ
# What is assumed until there are trials. A plan states each one that it uses.
USUAL = Spread(variance=0.25, shared=0.1)
REQUESTS, GROWTH, REPLY = 10, 1000, 200  # of a user's own agent; the tokens that each adds; the tokens of a reply
READ_RATE, WRITE_RATE = 1000, 50  # tokens a second
START_SECONDS = 1  # for a trial's process, beyond its agent's time


class Forecast(Struct, frozen=True, kw_only=True):
    tasks: int
    sources: int
    trials: int
    reused: int
    # These four are estimates, for the trials that are still to run.
    tokens: int
    cost: int
    dollars: float | None
    seconds: float
    over_budget: list[str]  # the limits that would stop it
    detectable: dict[str, float | None]  # for each arm, the difference in success; None if none would be found
    assumptions: list[str]
    pilot: int | None  # the tasks of a pilot, if one would replace assumptions


class _Outlay(NamedTuple):
    bill: Bill
    seconds: float


def plan(
    jobs: Sequence[Job], sitting: Sitting, known: Sequence[TrialResult], arms: Sequence[str], parallel: int = 1
) -> Forecast:
    """`known` holds scored trials of these arms, on any tasks. The first of `arms` is the baseline."""
    spec, distinct = jobs[0].spec, {job.folder: job for job in jobs}
    waiting = [job for folder, job in distinct.items() if folder not in sitting.results]
    outlays, assumptions = _outlays(waiting, known)
    bill, seconds = sum((each.bill for each in outlays), Bill()), sum(each.seconds for each in outlays)
    whole = sum((charged(result.bill) for result in sitting.results.values()), bill)
    needs = amounts_of(spec, len(distinct), whole, seconds + sum(result.seconds for result in sitting.results.values()))
    sizes = list(Counter({job.task.id: job.task.cluster for job in jobs}.values()).values())
    spreads = {arm: _spread(known, arm, arms[0]) for arm in arms[1:]}
    effects = {each: detectable(sizes, each or USUAL, RISK / len(spreads)) for each in set(spreads.values())}
    assumptions += _assumed_of_spread(spreads, is_clustered=max(sizes) > 1, repeats=max(job.repeat for job in jobs) + 1)
    return Forecast(
        tasks=sum(sizes),
        sources=len(sizes),
        trials=len(distinct),
        reused=sitting.reused,
        tokens=round(bill.tokens_in + bill.tokens_out),
        cost=round(bill.cost),
        dollars=bill.dollars(spec) if spec.agent.is_priced else None,
        seconds=(seconds + START_SECONDS * len(waiting)) / max(min(parallel, len(waiting)), 1),
        over_budget=limits_passed(spec, needs),
        detectable={arm: effects[spread] for arm, spread in spreads.items()},
        assumptions=assumptions,
        pilot=PILOT if waiting and sum(sizes) > PILOT and (not known or None in spreads.values()) else None,
    )


def _outlays(waiting: Sequence[Job], known: Sequence[TrialResult]) -> tuple[list[_Outlay], list[str]]:
    if not waiting:
        return [], []
    if not known:
        return _guessed(waiting)
    own = {arm: [result for result in known if result.arm == arm] for arm in {job.arm.name for job in waiting}}
    means = {arm: _mean(results or known) for arm, results in own.items()}
    untried = ", ".join(sorted(arm for arm, results in own.items() if not results))
    said = f"Trials cost what the {len(known):,} stored ones did{untried and f', even those of {untried}'}."
    return [means[job.arm.name] for job in waiting], [said]


def _mean(results: Sequence[TrialResult]) -> _Outlay:
    bill, count = sum((charged(result.bill) for result in results), Bill()), len(results)
    mean = Bill(tokens_in=bill.tokens_in // count, tokens_out=bill.tokens_out // count, cost=bill.cost / count)
    return _Outlay(mean, fmean(result.seconds for result in results))


def _guessed(waiting: Sequence[Job]) -> tuple[list[_Outlay], list[str]]:
    agent, meter = waiting[0].spec.agent, Meter()
    if not agent.upstream:
        said = "The spec has no upstream, so no model is taken to be called, and a trial to take about a second."
        return [_Outlay(Bill(), 0)] * len(waiting), [said]
    requests, reply = REQUESTS if agent.command or agent.callable else 1, agent.reply_tokens or REPLY
    size_of = per_history((job.task for job in waiting), lambda past: total(read_message(each).size for each in past))
    outlays = []
    for job in waiting:
        first = meter.tokens(size_of(job.task)) + meter.tokens(measure(job.task.prompt, messages=1))
        sent = round(sum(min(first + GROWTH * turn, agent.window or float("inf")) for turn in range(requests)))
        bill = Bill(tokens_in=sent, tokens_out=reply * requests, cost=cached_cost(sent, 0))
        outlays.append(_Outlay(bill, min(sent / READ_RATE + bill.tokens_out / WRITE_RATE, agent.seconds)))
    asks = f"{requests} requests, each {GROWTH:,} tokens longer than the last" if requests > 1 else "one request"
    return outlays, [
        f"A trial makes {asks}, with its history up to the window, nothing cached, and {reply:,} tokens of reply.",
        f"The model reads {READ_RATE:,} tokens a second and writes {WRITE_RATE}. One on a CPU is far slower.",
    ]


def _spread(known: Sequence[TrialResult], arm: str, baseline: str) -> Spread | None:
    own, base = ({(r.task, r.repeat): r for r in known if r.arm == name} for name in (arm, baseline))
    clusters, unseen, _ = paired(own, base, MEASURES["success"])
    return spread_of(clusters, unseen, USUAL) if sum(map(len, clusters)) >= PILOT else None


def _assumed_of_spread(spreads: dict[str, Spread | None], *, is_clustered: bool, repeats: int) -> list[str]:
    said = []
    if guessed := ", ".join(arm for arm, spread in spreads.items() if spread is None):
        said.append(
            f"For {guessed}: a task is won or lost, and the difference on a task has a standard deviation of "
            f"{100 * USUAL.variance**0.5:.0f} points, as when equal arms disagree on {USUAL.variance:.0%} of tasks."
        )
    if measured := ", ".join(arm for arm, spread in spreads.items() if spread):
        said.append(f"For {measured}: differences vary as they do in the stored trials.")
    if is_clustered and any((spread or USUAL).shared == USUAL.shared for spread in spreads.values()):
        said.append(f"The tasks of a source share {USUAL.shared:.0%} of that variance.")
    if repeats > 1 and spreads:
        said.append("Repeats that have not been run add no power. They do if your agent's results vary by chance.")
    return said
