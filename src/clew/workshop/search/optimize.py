"""`clew optimize`: ask for a candidate, vet it, score it and keep it."""

import logging
import math
import os
import re
import shutil
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import structs

from clew.errors import CandidateFailed, ClewError
from clew.library.harness import Harness
from clew.store.disk import locked
from clew.store.secrets.masking import mask, mask_id, mask_json
from clew.store.store import Store
from clew.workshop.search.candidates import (
    HARNESS,
    REASONING,
    SCORES,
    TRACES,
    Candidate,
    Scores,
    candidates_folder,
    choose,
    has_shown_others,
    list_candidates,
    note_shown,
    read_candidate,
    read_harness,
    require_unseen,
    require_vouched,
    vouch,
    write_harness,
)
from clew.workshop.search.proposers import NoProposal, Proposal, Proposer, check_interface, essence, require_permitted
from clew.workshop.spec.check import require_valid
from clew.workshop.spec.schema import Spec
from clew.workshop.spec.tasks import load_tasks
from clew.workshop.trials import trial
from clew.workshop.trials.experiment import INTERRUPTED, Progress, Purse, no_progress, run_trials, schedule, stored
from clew.workshop.trials.forecast import Forecast, plan
from clew.workshop.trials.trial import Arm, Job, TrialResult, fingerprint

UNREADABLE = "harness.refused.toml"


def file_proposal(parent: Path, proposal: Proposal, start: Harness, basis: str) -> Candidate:
    """As the next candidate, whole or not at all."""
    draft = parent / ".draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    for name, text in proposal.items():
        (draft / name).write_bytes((mask(text) if name == REASONING else text).encode(errors="replace"))
    try:
        write_harness(draft, read_harness(draft, start))
    except ClewError as error:
        if HARNESS in proposal:
            (draft / HARNESS).rename(draft / UNREADABLE)
        trial.save(draft / SCORES, Scores("refused", basis, problem=mask(str(error))))
    last = max((int(folder.name) for folder in parent.iterdir() if folder.name.isdecimal()), default=-1)
    return read_candidate(draft.rename(parent / f"{last + 1:03}"))


def record(candidate: Candidate, scores: Scores, jobs: Sequence[Job] = ()) -> Candidate:
    """Its scores, and what each of its trials left. A trial's own folder names the store, so it is not linked to."""
    folder = Path(candidate.folder)
    shutil.rmtree(folder / TRACES, ignore_errors=True)
    for job in jobs:
        if Path(job.folder, trial.RESULT).exists():
            _keep_trial(job, folder / TRACES / _plain(mask_id(job.task.id)))
    trial.save(folder / SCORES, scores)
    return structs.replace(candidate, scores=scores)


def _keep_trial(job: Job, kept: Path) -> None:
    source, task = Path(job.folder), job.task
    kept.mkdir(parents=True)
    asked = {"id": task.id, "prompt": task.prompt, "answers": task.answers, "evidence": task.evidence}
    trial.save(kept / "task.json", mask_json(asked))
    shutil.copyfile(source / trial.RESULT, kept / trial.RESULT)
    if (log := source / trial.LOG).exists() and (text := log.read_text(encoding="utf-8", errors="replace")):
        (kept / trial.LOG).write_text(text.replace(job.folder, "."), encoding="utf-8")
    for run in (source / trial.STORE / "runs").glob("*.jsonl"):
        try:
            os.link(run, kept / run.name)
        except OSError:
            shutil.copyfile(run, kept / run.name)


def _plain(id: str) -> str:
    """A folder's name that every file system takes, and keeps apart from others."""
    return f"{re.sub(r'[^a-z0-9_-]+', '-', id.lower())[:60]}-{fingerprint(id)[:6]}"


PROPOSER_TRIES = 3  # in a row without a proposal, after which the proposer is taken to be broken
logger = logging.getLogger("clew")


class _Stop(Exception):
    """The search ends here for now, for this reason."""


class Search:
    """Once the spec is checked, it holds the search split alone."""

    def __init__(self, store: Store, spec: Spec, parallel: int = 1, progress: Progress = no_progress) -> None:
        require_valid(store, spec, searching=True)
        self.tasks = load_tasks(store, spec, "search")
        if has_shown_others(store, spec, self.tasks):  # say so now, and not when the search has been paid for
            require_unseen(store, spec, load_tasks(store, spec, "held-out"))
        self.purse = Purse(spec)
        self.stopped = ""  # why, if it ended early
        self._store, self._spec, self._parallel, self._progress = store, spec, parallel, progress
        self._done: list[Candidate] = []
        self._tried: dict[Hashable, str] = {}
        rules, trials = spec.candidates, sorted(job.name for job in self.jobs(spec.candidates.start))
        self._basis = fingerprint(trials, sorted(rules.mutable), rules.seconds, rules.megabytes)

    def jobs(self, harness: Harness, name: str = "start") -> list[Job]:
        return schedule(self._store, self._spec, "search", self.tasks, [Arm(name, harness)])

    def earlier(self) -> list[Candidate]:
        """Those of earlier sittings, the start first. What their trials have spent goes into the purse."""
        found = list_candidates(self._store, self._spec)
        for harness in {self._spec.candidates.start, *(one.harness for one in found if one.harness)}:
            stored(self.jobs(harness), self.purse)
        start = next((one for one in found if one.harness == self._spec.candidates.start), None)
        return sorted(found, key=lambda one: one is not start)

    def run(self, propose: Proposer, count: int) -> Iterator[Candidate]:
        """Each candidate once it is settled, until there are `count` beside the start."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(candidates_folder(self._store, self._spec) / ".lock", 0))
            except TimeoutError:
                raise ClewError(f"another search of {self._spec.name} is under way; wait for it") from None
            waiting = self.earlier()
            if not waiting or waiting[0].harness != self._spec.candidates.start:
                waiting.insert(0, self._file({REASONING: "The spec's starting point.\n"}))
            try:
                while waiting or len(self._done) <= count:
                    self._done.append(self._settle(waiting.pop(0) if waiting else self._next(propose)))
                    yield self._done[-1]
            except _Stop as stop:
                self.stopped = str(stop)

    def _next(self, propose: Proposer) -> Candidate:
        if limit := self.purse.lacking_for(len(self.tasks)):
            raise _Stop(f"another candidate would pass the budget of {limit}")
        note_shown(self._store, self._spec, self.tasks)
        for _ in range(PROPOSER_TRIES):
            try:
                candidate = self._file(propose(self._done))
            except NoProposal as error:
                logger.warning("no proposal: %s", problem := str(error))
                continue
            if candidate.harness and candidate.harness.code:
                vouch(candidate.harness)
            return candidate
        raise ClewError(f"the proposer failed {PROPOSER_TRIES} times in a row: {problem}")

    def _file(self, proposal: Proposal) -> Candidate:
        return file_proposal(
            candidates_folder(self._store, self._spec), proposal, self._spec.candidates.start, self._basis
        )

    def _settle(self, candidate: Candidate) -> Candidate:
        """Trials that were run already cost nothing, so an old candidate takes the same way as a new one."""
        harness, known = candidate.harness, candidate.scores
        if harness is None:
            problem = known.problem if known and known.problem else "its source cannot be read"
            return record(candidate, Scores("refused", self._basis, problem=problem))
        try:
            require_permitted(harness, self._spec)
            require_vouched(harness, self._spec, Path(candidate.folder))
        except ClewError as error:
            return record(candidate, Scores("refused", self._basis, problem=str(error)))
        if (first := self._tried.setdefault(essence(harness), candidate.name)) != candidate.name:
            return record(candidate, Scores("repeat", self._basis, problem=f"it is the same as {first}"))
        if self._done and known and (known.status, known.basis) == ("failed", self._basis):
            return candidate
        jobs = self.jobs(harness, candidate.name)
        try:
            return record(candidate, self._scores(self._results(candidate, harness, jobs)), jobs)
        except CandidateFailed as error:
            if not self._done:
                raise ClewError(f"the starting point fails: {error}; mend the spec") from None
            return record(candidate, Scores("failed", self._basis, problem=str(error)), jobs)

    def _results(self, candidate: Candidate, harness: Harness, jobs: Sequence[Job]) -> list[TrialResult]:
        sitting = stored(jobs, self.purse)
        if sitting.reused < len(jobs) and not any(map(_fault, sitting.results.values())):
            if harness.code:
                with Path(candidate.folder, trial.LOG).open("w", encoding="utf-8") as log:
                    check_interface(harness, self._spec, log)
            sitting = run_trials(
                jobs,
                self.purse,
                self._store.settings,
                parallel=self._parallel,
                progress=self._progress,
                label=f"Candidate {candidate.name}",
                reason_to_stop=_fault,
            )
        results = sitting.of(jobs)
        if fault := next(filter(None, map(_fault, results)), None):
            raise CandidateFailed(fault)
        if sitting.stopped == INTERRUPTED or len(results) < len(jobs):
            raise _Stop(sitting.stopped)
        if unscored := next((result for result in results if result.score is None), None):
            raise _Stop(sitting.stopped or f"a trial of {candidate.name} has no score: {unscored.problem}")
        if all(result.status != "ok" for result in results):
            raise CandidateFailed(f"the agent finished no task under it: {results[0].problem}")
        return results

    def _scores(self, results: Sequence[TrialResult]) -> Scores:
        tasks = dict(sorted((result.task, result.score or 0.0) for result in results))
        cost = math.fsum(result.bill.cost + result.bill.tokens_out for result in results) / len(results)
        return Scores("scored", self._basis, math.fsum(tasks.values()) / len(tasks), cost, tasks=tasks)


def _fault(result: TrialResult) -> str | None:
    return f"{result.problem}, on {result.task}" if result.status == "candidate failed" else None


START, OTHER = "the start", "a candidate"


def forecast(search: Search, spec: Spec, count: int, parallel: int) -> Forecast:
    """The candidates to come are taken to be like the finalist so far, or else like the start."""
    earlier, first = search.earlier(), search.jobs(spec.candidates.start, START)
    others = [one for one in earlier if one.harness != spec.candidates.start]
    live = [one.harness for one in others if one.harness and (one.basis or not one.scores)]
    jobs = first + [job for harness in live for job in search.jobs(harness, OTHER)]
    sitting, best = stored(jobs, Purse(spec)), choose(earlier, spec)
    known = sitting.of(first + (search.jobs(best.harness, OTHER) if best and best.harness else []))
    for number in range(count - len(others)):
        jobs += [structs.replace(job, arm=Arm(OTHER), folder=f"{job.folder}-{number}") for job in first]
    return structs.replace(plan(jobs, sitting, known, [START, OTHER], parallel), pilot=None)
