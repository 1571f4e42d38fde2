"""`clew compare`: the arms that a user names, and the report on their trials."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from clew.errors import CannotRun, ClewError
from clew.store.secrets.masking import mask_id
from clew.store.store import Store
from clew.store.trace import now
from clew.window.policy import BUILT_IN
from clew.workshop.search import candidates
from clew.workshop.search.candidates import require_vouched
from clew.workshop.spec.schema import Spec, Split
from clew.workshop.statistics import Comparison, compare
from clew.workshop.trials import trial
from clew.workshop.trials.arms import arm_named
from clew.workshop.trials.experiment import Sitting
from clew.workshop.trials.trial import ORACLE, Arm, Job

NO_MEMORY = "none"
POLICIES = (*BUILT_IN, ORACLE)


def line_up(names: Sequence[str], baseline: str | None, store: Store, spec: Spec) -> list[Arm]:
    """The baseline comes first, and joins the others if it is not among them."""
    if not names:
        raise ClewError("--arms names no arm; write it as --arms none,ranked")
    baseline = baseline or (NO_MEMORY if NO_MEMORY in names else names[0])
    return [_arm(name, store, spec) for name in dict.fromkeys([baseline, *names])]


def _arm(name: str, store: Store, spec: Spec) -> Arm:
    folder = candidates.candidates_folder(store, spec) / name.zfill(3) if name.isdecimal() else Path(name)
    is_candidate = any((folder / file).is_file() for file in (candidates.HARNESS, candidates.CODE))
    if is_candidate and name not in POLICIES:
        harness = candidates.read_harness(folder, spec.candidates.start)
        require_vouched(harness, spec, folder)
        return Arm(name, harness)
    try:
        return arm_named(name, spec, store)
    except CannotRun:
        if ":" in name or "." in name.lstrip("./"):
            raise
        raise ClewError(
            f"there is no arm {name!r}; give one of {', '.join(POLICIES)}, a candidate's number or folder, "
            "a promoted harness, or module:policy"
        ) from None


class ComparisonReport(Struct, frozen=True, kw_only=True):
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


def report_on(jobs: Sequence[Job], sitting: Sitting, split: Split, arms: Sequence[str]) -> ComparisonReport:
    """The first of `arms` is the baseline."""
    spec, traces, folders = jobs[0].spec, Path(jobs[0].folder).parent, {job.folder for job in jobs}
    trials: dict[str, dict[str, list[str]]] = {arm: {} for arm in arms}
    for job in jobs:
        trials[job.arm.name].setdefault(mask_id(job.task.id), []).append(job.name)
    results = sorted(sitting.of(jobs), key=lambda result: arms.index(result.arm))
    scored = sum(result.score is not None for result in sitting.results.values())
    return ComparisonReport(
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


def keep(report: ComparisonReport) -> None:
    """A resumed comparison replaces its own earlier report."""
    Path(report.file).parent.mkdir(parents=True, exist_ok=True)
    trial.save(Path(report.file), report)
