"""The loop: ask for a candidate, vet it, score it, and keep it. All that it knows is on disk, so it can be resumed."""

import logging
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from clew.errors import CandidateFailed, ClewError
from clew.trace.locks import locked
from clew.trace.store import Store
from clew.window.harness import Harness
from clew.workshop import trial
from clew.workshop.budgeting import Purse
from clew.workshop.candidates import REASONING, Candidate, Scores, candidates_folder, list_candidates
from clew.workshop.checking import require_valid
from clew.workshop.exposure import has_shown_others, note_shown, require_unseen
from clew.workshop.running import INTERRUPTED, Progress, no_progress, run_trials, stored
from clew.workshop.scheduling import schedule
from clew.workshop.search.archiving import file_proposal, record
from clew.workshop.search.proposal import NoProposal, Proposal, Proposer
from clew.workshop.search.vetting import check_interface, essence, require_permitted
from clew.workshop.spec import Spec
from clew.workshop.tasks import load_tasks
from clew.workshop.trial import Arm, Job, Result, fingerprint
from clew.workshop.vouching import require_vouched, vouch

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

    def _results(self, candidate: Candidate, harness: Harness, jobs: Sequence[Job]) -> list[Result]:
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

    def _scores(self, results: Sequence[Result]) -> Scores:
        tasks = dict(sorted((result.task, result.score or 0.0) for result in results))
        cost = math.fsum(result.bill.cost + result.bill.tokens_out for result in results) / len(results)
        return Scores("scored", self._basis, math.fsum(tasks.values()) / len(tasks), cost, tasks=tasks)


def _fault(result: Result) -> str | None:
    return f"{result.problem}, on {result.task}" if result.status == "candidate failed" else None
