"""A comparison's report, as it is printed and as it is kept."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from clew.trace.masking import mask_id
from clew.trace.trace import now
from clew.workshop import trial
from clew.workshop.comparison import Comparison, compare
from clew.workshop.running import Sitting
from clew.workshop.spec import Split
from clew.workshop.trial import Job


class Report(Struct, frozen=True, kw_only=True):
    """A stored format: add fields with defaults, and never rename one."""

    format: int = 1
    time: str
    spec: str
    model: str
    window: int | None = None  # if the spec sets one
    split: Split
    tasks: int
    sources: int
    repeats: int
    planned: int  # trials; two arms that are the same share theirs
    scored: int
    reused: int
    partial: bool
    stopped: str  # why, if some trials were not run
    problem: str  # of a trial without a score, if there is one
    comparison: Comparison
    file: str  # where this report is kept
    traces: str  # the folder of the trials' folders
    trials: dict[str, dict[str, list[str]]]  # the name of each trial's folder: by arm, then task, then repeat


def report_on(jobs: Sequence[Job], sitting: Sitting, split: Split, arms: Sequence[str]) -> Report:
    """The first of `arms` is the baseline."""
    spec, traces, folders = jobs[0].spec, Path(jobs[0].folder).parent, {job.folder for job in jobs}
    trials: dict[str, dict[str, list[str]]] = {arm: {} for arm in arms}
    for job in jobs:
        trials[job.arm.name].setdefault(mask_id(job.task.id), []).append(job.name)
    results = sorted(sitting.of(jobs), key=lambda result: arms.index(result.arm))
    scored = sum(result.score is not None for result in sitting.results.values())
    return Report(
        time=now(),
        spec=spec.name,
        model=spec.agent.model,
        window=spec.agent.window,
        split=split,
        tasks=len(trials[arms[0]]),
        sources=len({job.task.cluster for job in jobs}),
        repeats=max(job.repeat for job in jobs) + 1,
        planned=len(folders),
        scored=scored,
        reused=sitting.reused,
        partial=scored < len(folders),
        stopped=sitting.stopped if scored < len(folders) else "",
        problem=next((result.problem for result in results if result.score is None), ""),
        comparison=compare(results, arms[0], spec),
        file=str(traces.with_name("reports") / f"{trial.fingerprint(arms, trials)}.json"),
        traces=str(traces),
        trials=trials,
    )


def keep(report: Report) -> None:
    """A resumed comparison replaces its own earlier report."""
    Path(report.file).parent.mkdir(parents=True, exist_ok=True)
    trial.save(Path(report.file), report)
