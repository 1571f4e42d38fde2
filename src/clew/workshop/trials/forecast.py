"""Forecast what trials will cost, how long they will take, and what they can detect. This is `--plan`."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from clew.formats.messages import read_message
from clew.store.records import measure, total
from clew.window.layout import cached_cost
from clew.window.meter import Meter
from clew.workshop.spec.schema import Spec, per_history
from clew.workshop.statistics import RISK, SUCCESS, estimate, paired, trials_of
from clew.workshop.trials.trial import Bill, TrialJob, TrialResult

PILOT = 10  # tasks; fewer say too little of how the arms differ
POWER = 0.8
SIMULATIONS = 400  # for each effect that is tried, which knows the power to about two points
HALVINGS = 9  # which finds the effect to within a fiftieth of itself
SMALLEST = 1e-4  # effect; the halving is of logarithms, so that fine scores get fine answers
START_SECONDS = 1  # for a trial's process, beyond its agent's time
# What is assumed until there are trials. A forecast states each one that it uses.
REQUESTS, GROWTH, REPLY = 10, 1000, 200  # of a user's own agent; the tokens that each adds; the tokens of a reply
READ_RATE, WRITE_RATE = 1000, 50  # tokens a second
_Outlay = tuple[Bill, float]  # a trial's bill and seconds


class _Variation(NamedTuple):
    """How the differences between two arms vary. The defaults are assumed until there are trials."""

    variance: float = 0.25  # of a task's, with its repeats averaged
    shared: float = 0.1  # the part of that which the tasks of a source have in common
    unseen: float = 1  # as `estimate` takes it
    discrete: bool = True  # whether a task can only be won, lost or drawn


_USUAL = _Variation()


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


def budget_units(spec: Spec, outlays: Sequence[_Outlay]) -> dict[str, float]:
    """Return what these trials spend, in the budget's own units."""
    bill, seconds = sum((bill.charged() for bill, _ in outlays), Bill()), sum(seconds for _, seconds in outlays)
    tokens = bill.tokens_in + bill.tokens_out
    return {"trials": len(outlays), "tokens": tokens, "dollars": bill.dollars(spec), "minutes": seconds / 60}


def limits_passed(spec: Spec, amounts: Mapping[str, float]) -> list[str]:
    limits = {name: getattr(spec.budget, name) for name in amounts}
    return [f"{limit:,} {name}" for name, limit in limits.items() if limit and amounts[name] > limit]


def forecast_trials(
    jobs: Sequence[TrialJob],
    done: Mapping[str, TrialResult],
    known: Sequence[TrialResult],
    arms: Sequence[str],
    parallel: int = 1,
) -> Forecast:
    """Forecast the jobs whose folders are not `done`. `known` holds scored trials of these arms, on any tasks."""
    spec, waiting = jobs[0].spec, list({job.folder: job for job in jobs if job.folder not in done}.values())
    outlays, assumed = ([], []) if not waiting else _measured(waiting, known) if known else _guessed(waiting)
    bill, seconds = sum((bill for bill, _ in outlays), Bill()), sum(seconds for _, seconds in outlays)
    in_all = budget_units(spec, outlays + [(result.bill, result.seconds) for result in done.values()])
    sizes = list(Counter({job.task.id: job.task.cluster for job in jobs}.values()).values())
    spreads = {arm: _spread(known, arm, arms[0]) for arm in arms[1:]}
    effects = {each: _detectable(sizes, each or _USUAL, RISK / len(spreads)) for each in set(spreads.values())}
    return Forecast(
        tasks=sum(sizes),
        sources=len(sizes),
        trials=len(waiting) + len(done),
        reused=len(done),
        tokens=round(bill.tokens_in + bill.tokens_out),
        cost=round(bill.cost),
        dollars=bill.dollars(spec) if spec.agent.is_priced else None,
        seconds=(seconds + START_SECONDS * len(waiting)) / max(min(parallel, len(waiting)), 1),
        over_budget=limits_passed(spec, in_all),
        detectable={arm: effects[spread] for arm, spread in spreads.items()},
        assumptions=[*assumed, *_assumed_of(spreads, max(sizes) > 1, any(job.repeat for job in jobs))],
        pilot=PILOT if waiting and sum(sizes) > PILOT and (not known or None in spreads.values()) else None,
    )


def _measured(waiting: Sequence[TrialJob], known: Sequence[TrialResult]) -> tuple[list[_Outlay], list[str]]:
    means = {}
    for arm in {job.arm.name for job in waiting}:
        results = [result for result in known if result.arm == arm] or known
        bill, count = sum((result.bill.charged() for result in results), Bill()), len(results)
        mean = Bill(
            math.ceil(bill.requests / count), 0, bill.tokens_in // count, bill.tokens_out // count, bill.cost / count
        )
        means[arm] = mean, fmean(result.seconds for result in results)
    untried = ", ".join(sorted(means.keys() - {result.arm for result in known}))
    said = f"Trials cost what the {len(known):,} stored ones did{untried and f', even those of {untried}'}."
    return [means[job.arm.name] for job in waiting], [said]


def _guessed(waiting: Sequence[TrialJob]) -> tuple[list[_Outlay], list[str]]:
    agent, meter = waiting[0].spec.agent, Meter()
    if not agent.upstream:
        said = "The spec has no upstream, so no model is taken to be called, and a trial to take about a second."
        return [(Bill(), 0)] * len(waiting), [said]
    requests, reply = 1 if agent.is_built_in else REQUESTS, agent.reply_tokens or REPLY
    size_of = per_history((job.task for job in waiting), lambda past: total(read_message(each).size for each in past))
    outlays = []
    for job in waiting:
        first = meter.tokens(size_of(job.task)) + meter.tokens(measure(job.task.prompt, messages=1))
        sent = round(sum(min(first + GROWTH * turn, agent.window or math.inf) for turn in range(requests)))
        bill = Bill(tokens_in=sent, tokens_out=reply * requests, cost=cached_cost(sent, 0))
        outlays.append((bill, min(sent / READ_RATE + bill.tokens_out / WRITE_RATE, agent.seconds)))
    asks = f"{requests} requests, each {GROWTH:,} tokens longer than the last" if requests > 1 else "one request"
    return outlays, [
        f"A trial makes {asks}, with its history up to the window, nothing cached, and {reply:,} tokens of reply.",
        f"The model reads {READ_RATE:,} tokens a second and writes {WRITE_RATE}. One on a CPU is far slower.",
    ]


def _spread(known: Sequence[TrialResult], arm: str, baseline: str) -> _Variation | None:
    """Measure the spread by a one-way analysis of variance, if there are enough trials."""
    clusters, unseen, _ = paired(trials_of(known, arm), trials_of(known, baseline), SUCCESS)
    if len(values := list(chain(*clusters))) < PILOT:
        return None
    tasks, sources, mean = len(values), len(clusters), fmean(values)
    squares = sum((value - mean) ** 2 for value in values)
    variance, shared = (squares + unseen**2) / tasks, _USUAL.shared  # a pilot in which all agree has still missed some
    if squares and 2 < sources <= tasks / 2:
        between = sum(len(cluster) * (fmean(cluster) - mean) ** 2 for cluster in clusters)
        among, within = between / (sources - 1), (squares - between) / (tasks - sources)
        size = (tasks - sum(len(cluster) ** 2 for cluster in clusters) / tasks) / (sources - 1)
        shared = min(max((among - within) / (among + (size - 1) * within), 0), 1)
    return _Variation(variance, shared, unseen, unseen == 1 and set(values) <= {-1, 0, 1})


def _assumed_of(spreads: dict[str, _Variation | None], is_clustered: bool, is_repeated: bool) -> Iterator[str]:
    if guessed := ", ".join(arm for arm, spread in spreads.items() if spread is None):
        yield (
            f"For {guessed}: a task is won or lost, and the difference on a task has a standard deviation of "
            f"{100 * _USUAL.variance**0.5:.0f} points, as when equal arms disagree on {_USUAL.variance:.0%} of tasks."
        )
    if measured := ", ".join(arm for arm, spread in spreads.items() if spread):
        yield f"For {measured}: differences vary as they do in the stored trials."
    if is_clustered and any((spread or _USUAL).shared == _USUAL.shared for spread in spreads.values()):
        yield f"The tasks of a source share {_USUAL.shared:.0%} of that variance."
    if is_repeated and spreads:
        yield "Repeats that have not been run add no power. They do if your agent's results vary by chance."


def _detectable(sizes: Sequence[int], spread: _Variation, risk: float) -> float | None:
    """Return the smallest effect that would be found with sources of these sizes, if any would."""
    low, high = SMALLEST, 1.0
    if _power(high, sizes, spread, risk) < POWER:
        return None
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _power(middle, sizes, spread, risk) < POWER else (low, middle)
    return high


def _power(effect: float, sizes: Sequence[int], spread: _Variation, risk: float) -> float:
    """Return how often the real interval finds an effect in made-up results."""
    dice, edges = np.random.default_rng(0), np.cumsum([0, *sizes]).tolist()  # the same luck for every effect
    variance = min(spread.variance, 1 - effect**2)  # as much as differences from -1 to 1 can have
    found = 0
    for _ in range(SIMULATIONS):
        means = np.repeat(dice.normal(effect, math.sqrt(variance * spread.shared), len(sizes)), sizes)
        if spread.discrete:
            disagreeing, luck = np.maximum(variance + effect**2, abs(means)), dice.random(edges[-1])
            values = ((luck < (disagreeing + means) / 2) * 1.0 - (1 - luck < (disagreeing - means) / 2)).tolist()
        else:
            values = dice.normal(means, math.sqrt(variance * (1 - spread.shared))).tolist()
        ends = estimate([values[start:end] for start, end in pairwise(edges)], spread.unseen).interval(risk)
        found += ends is not None and ends[0] > 0
    return found / SIMULATIONS
