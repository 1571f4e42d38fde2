"""`clew optimize`: ask for a candidate, vet it, score it, and keep it. All state is on disk, so it can be resumed."""

import ast
import logging
import re
import shutil
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from statistics import fmean

from msgspec import structs

from clew.errors import CandidateFailed, ClewError
from clew.library.harness import Harness, grant
from clew.store.disk import locked
from clew.store.secrets.masking import mask, mask_id, mask_json
from clew.words import counted
from clew.workshop.candidates import (
    HARNESS,
    REASONING,
    SCORES,
    TRACES,
    Candidate,
    Scores,
    candidates_folder,
    check_interface,
    finalist,
    read_candidates,
    read_harness,
    require_made_here,
    require_permitted,
    write_harness,
)
from clew.workshop.proposers import NoProposal, Proposer
from clew.workshop.spec.check import require_valid
from clew.workshop.spec.schema import fingerprint
from clew.workshop.spec.tasks import load_tasks
from clew.workshop.trials.experiment import INTERRUPTED, Experiment
from clew.workshop.trials.forecast import Forecast
from clew.workshop.trials.trial import (
    LOG,
    RESULT,
    STORE,
    Arm,
    ShownTasks,
    TrialJob,
    TrialResult,
    link_or_copy,
    save_file,
)

MOST_CANDIDATES = 10_000  # each proposer is given a copy of all the earlier ones
PROPOSER_TRIES = 3  # in a row without a proposal, after which the proposer is taken to be broken
logger = logging.getLogger("clew")


class _Stop(Exception):
    """The search ends here for now, for this reason."""


class HarnessSearch:
    """A search that goes on until it has `count` candidates beside the start. It holds the search split alone."""

    def __init__(self, experiment: Experiment, count: int | None = None) -> None:
        store, spec, rules = experiment.store, experiment.spec, experiment.spec.candidates
        self._count = spec.budget.candidates if count is None else count
        if self._count > MOST_CANDIDATES:
            raise ClewError(f"a search may have {MOST_CANDIDATES:,} candidates at most")
        if self._count > (most := spec.budget.candidates):
            raise ClewError(
                f"the budget is {counted(most, 'candidate')}; raise it with --set budget.candidates={count}"
            )
        require_valid(store, spec, searching=True)
        self.tasks, self.folder = experiment.tasks(), candidates_folder(store, spec)
        self.done: list[Candidate] = []  # the start first
        self.stopped = ""  # why, if it ended early
        self._experiment, self._spec, self._shown = experiment, spec, ShownTasks(self.folder)
        self._tried: dict[Hashable, str] = {}
        if not self._shown.are_among(self.tasks):  # say so now, and not when the search has been paid for
            self._shown.require_unseen(spec, load_tasks(store, spec, "held-out"))
        trials = sorted(job.name for job in self._jobs(rules.start))
        self._basis = fingerprint(trials, sorted(rules.mutable), rules.seconds, rules.megabytes)

    def forecast(self) -> Forecast:
        """Forecast the rest, taking the candidates to come to be like the finalist so far, or else like the start."""
        start, other = arms = "the start", "a candidate"
        earlier, first = read_candidates(self.folder), self._jobs(self._spec.candidates.start, start)
        others = [one for one in earlier if one.harness != self._spec.candidates.start]
        live = [one.harness for one in others if one.harness and (one.basis or not one.scores)]
        jobs = first + [job for harness in live for job in self._jobs(harness, other)]
        for number in range(self._count - len(others)):
            jobs += [structs.replace(job, arm=Arm(other), folder=f"{job.folder}-{number}") for job in first]
        best = finalist(earlier, self._spec)
        known = self._experiment.load(first + (self._jobs(best.harness, other) if best and best.harness else []))
        return structs.replace(self._experiment.forecast(jobs, arms, known), pilot=None)

    def run(self, propose: Proposer) -> Iterator[Candidate]:
        """Yield each candidate once it is settled. Earlier ones go the same way: their trials cost nothing again."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.folder / ".lock", 0))
            except TimeoutError:
                raise ClewError(f"another search of {self._spec.name} is under way; wait for it") from None
            waiting, start = read_candidates(self.folder), self._spec.candidates.start
            for harness in {start, *(one.harness for one in waiting if one.harness)}:
                self._experiment.load(self._jobs(harness))  # so that the budget counts them from the first
            first = next((one for one in waiting if one.harness == start), None)
            waiting = [
                first or self._file({REASONING: "The spec's starting point.\n"}),
                *(x for x in waiting if x != first),
            ]
            try:
                while waiting or len(self.done) <= self._count:
                    self.done.append(self._settle(waiting.pop(0) if waiting else self._next(propose)))
                    yield self.done[-1]
            except _Stop as stop:
                self.stopped = str(stop)

    def _jobs(self, harness: Harness, name: str = "start") -> list[TrialJob]:
        return self._experiment.schedule(self.tasks, [Arm(name, harness)])

    def _next(self, propose: Proposer) -> Candidate:
        if limit := self._experiment.limit_ahead(len(self.tasks)):
            raise _Stop(f"another candidate would pass the budget of {limit}")
        self._shown.add(self.tasks)
        for _ in range(PROPOSER_TRIES):
            try:
                candidate = self._file(propose(self.done))
            except NoProposal as error:
                logger.warning("no proposal: %s", problem := str(error))
                continue
            if candidate.harness and candidate.harness.code:
                grant(candidate.harness.code, "proposed")  # only here, and never for one that is read back
            return candidate
        raise ClewError(f"the proposer failed {PROPOSER_TRIES} times in a row: {problem}")

    def _file(self, sources: Mapping[str, str]) -> Candidate:
        """Write the next candidate's folder, atomically."""
        shutil.rmtree(draft := self.folder / ".draft", ignore_errors=True)
        draft.mkdir(parents=True)
        for name, text in sources.items():
            (draft / name).write_bytes((mask(text) if name == REASONING else text).encode(errors="replace"))
        try:
            write_harness(draft, read_harness(draft, self._spec.candidates.start))
        except ClewError as error:
            if HARNESS in sources:
                (draft / HARNESS).rename(draft / "harness.refused.toml")
            save_file(draft / SCORES, Scores("refused", self._basis, problem=mask(str(error))))
        last = max((int(folder.name) for folder in self.folder.iterdir() if folder.name.isdecimal()), default=-1)
        return Candidate(draft.rename(self.folder / f"{last + 1:03}"))

    def _settle(self, candidate: Candidate) -> Candidate:
        harness, known, basis = candidate.harness, candidate.scores, self._basis
        try:
            if harness is None:
                raise ClewError((known and known.problem) or "its source cannot be read")
            require_permitted(harness, self._spec)
            require_made_here(harness, self._spec, candidate.folder)
        except ClewError as error:
            return record_scores(candidate, Scores("refused", basis, problem=str(error)))
        if (first := self._tried.setdefault(_essence(harness), candidate.name)) != candidate.name:
            return record_scores(candidate, Scores("repeat", basis, problem=f"it is the same as {first}"))
        if self.done and known and (known.status, known.basis) == ("failed", basis):
            return candidate
        jobs = self._jobs(harness, candidate.name)
        try:
            return record_scores(candidate, self._score(candidate, harness, jobs), jobs)
        except CandidateFailed as error:
            if not self.done:
                raise ClewError(f"the starting point fails: {error}; fix the spec") from None
            return record_scores(candidate, Scores("failed", basis, problem=str(error)), jobs)

    def _score(self, candidate: Candidate, harness: Harness, jobs: Sequence[TrialJob]) -> Scores:
        results = self._experiment.load(jobs)
        if len(results) < len(jobs) and not any(map(_fault, results)):
            if harness.code:
                with (candidate.folder / LOG).open("w", encoding="utf-8") as log:
                    check_interface(harness, self._spec, log)
            results = self._experiment.run(jobs, f"Candidate {candidate.name}", ends_all=_fault)
        if fault := next(filter(None, map(_fault, results)), None):
            raise CandidateFailed(fault)
        if self._experiment.stopped == INTERRUPTED or len(results) < len(jobs):
            raise _Stop(self._experiment.stopped)
        if unscored := next((result for result in results if result.score is None), None):
            raise _Stop(self._experiment.stopped or f"a trial of {candidate.name} has no score: {unscored.problem}")
        if all(result.status != "ok" for result in results):
            raise CandidateFailed(f"the agent finished no task under it: {results[0].problem}")
        tasks = dict(sorted((result.task, result.score or 0.0) for result in results))
        cost = fmean(result.bill.cost + result.bill.tokens_out for result in results)
        return Scores("scored", self._basis, fmean(tasks.values()), cost, tasks=tasks)


def record_scores(candidate: Candidate, scores: Scores, jobs: Sequence[TrialJob] = ()) -> Candidate:
    """Keep its scores, and a copy of what each trial left. A trial's own folder names the store, so none is linked."""
    shutil.rmtree(candidate.folder / TRACES, ignore_errors=True)
    for job in (job for job in jobs if job.file(RESULT).exists()):
        task, id = job.task, mask_id(job.task.id)
        # A name that every file system takes, and keeps apart from others.
        kept = candidate.folder / TRACES / f"{re.sub(r'[^a-z0-9_-]+', '-', id.lower())[:60]}-{fingerprint(id)[:6]}"
        asked = {"id": task.id, "prompt": task.prompt, "answers": task.answers, "evidence": task.evidence}
        save_file(kept / "task.json", mask_json(asked))
        if job.file(LOG).exists() and (log := job.file(LOG).read_text(encoding="utf-8", errors="replace")):
            (kept / LOG).write_text(log.replace(job.folder, "."), encoding="utf-8")
        for file in (job.file(RESULT), *job.file(STORE).glob("runs/*.jsonl")):
            link_or_copy(file, kept / file.name)
    save_file(candidate.folder / SCORES, scores)
    return Candidate(candidate.folder)


def _essence(harness: Harness) -> Hashable:
    """Return what is equal for two harnesses that differ only in their code's comments and layout."""
    code = harness.code
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        code = code and ast.dump(ast.parse(code))
    return code or harness.policy, harness.settings, harness.prompts


def _fault(result: TrialResult) -> str:
    return f"{result.problem}, on {result.task}" if result.status == "candidate failed" else ""
