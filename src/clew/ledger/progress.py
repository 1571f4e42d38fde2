"""What a run's calls have come to: failures and their fixes, checks, deeds, refusals and skills."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from clew.bounded import BoundedMap
from clew.ledger.calls import Action, read_job
from clew.ledger.files import ChangedFiles
from clew.ledger.observation import Observation
from clew.ledger.reading import Attempt, RunReader
from clew.ledger.results import ENDS_READ, commit_in, took_effect
from clew.ledger.shell import FILE_TOOLS, Command
from clew.words import names, terms

KEPT = 40  # the latest of each kind, which is more than a ledger has room for; recall still finds the others
COMMIT = "git commit"  # as a deed, whatever its options and message
RETRY_DISTANCE = 6  # steps within which a similar action counts as another try
CHANGES_KEPT = 12  # the latest, among which the one that fixed a failure is looked for
SIMILAR = 0.6  # share of terms that makes two actions tries at one thing


class Recovery(NamedTuple):
    passed: Observation  # the action that then worked
    change: Observation | None  # the last change between them that bears on the failure, unless `passed` made it itself
    result: str  # the ref of the result of `passed`


class Failures:
    """Failures, and what fixed each. When one thing fails again, the new failure takes the place of the old."""

    def __init__(self) -> None:
        self.fixed = BoundedMap[Observation, Recovery](KEPT)
        self._open = BoundedMap[str, tuple[Observation, Attempt, set[str]]](KEPT)  # by the action's purpose
        self._changes: deque[tuple[Observation, Action]] = deque(maxlen=CHANGES_KEPT)

    @property
    def open(self) -> dict[Observation, Attempt]:
        return {failure: attempt for failure, attempt, _ in self._open.values()}

    def failed(self, attempt: Attempt, position: int) -> None:
        call, reason, ref = attempt.call, attempt.outcome.reason, attempt.result.ref
        named, about = frozenset(names(reason)) | call.names, frozenset(terms(f"{call.text} {reason}"))
        failure = Observation("failure", reason, ref, position, named, about, action=call)
        files = _file_names(named | names(attempt.output[-ENDS_READ:]))
        self._open[attempt.action.purpose] = failure, attempt, files

    def succeeded(self, attempt: Attempt, after: int = -1) -> None:
        """Take in a call that worked. It fixes only the failures that came `after` this position."""
        call, action = attempt.call, attempt.action
        waiting = [one for one in self._open.values() if one[0].position > after]
        for failure, tried, files in waiting if waiting and attempt.surely_worked else ():
            distance = call.position - failure.position
            is_retry = distance <= RETRY_DISTANCE and _corrects(action, tried.action)
            if distance > 0 and (is_retry or _covers(action, tried.action)):
                since = (pair for pair in reversed(self._changes) if pair[0].position > failure.position)
                changes = (seen for seen, change in since if change.installs or files & _file_names(seen.names))
                prepared = action.edits or action.writes or action.installs
                self.fixed[failure] = Recovery(call, None if prepared else next(changes, None), attempt.result.ref)
                del self._open[tried.action.purpose]
        if action.changes:
            self._changes.append((call, action))


class Deed(NamedTuple):
    """A call, or a command in one, that acted on something other than files and did not fail."""

    attempt: Attempt  # the latest
    text: str
    times: int
    command: Command | None


class Progress:
    def __init__(self, reader: RunReader) -> None:
        self.files, self.failures = ChangedFiles(reader), Failures()
        self.deeds = BoundedMap[str, Deed](KEPT)  # oldest first, as are the others
        self.checks = BoundedMap[tuple[str, bool], Attempt](KEPT)  # by kind, and whether it was narrowed
        self.refused = BoundedMap[str, Attempt](KEPT)  # by the call's identity, until that same call is let through
        self.skills = BoundedMap[str, str](KEPT)  # the ref of each one's text, by name
        self.commit: Attempt | None = None  # the latest

    def add(self, attempt: Attempt, position: int) -> None:
        action, outcome = attempt.action, attempt.outcome
        if outcome.status == "refused":  # which is not a failure to be fixed
            self.refused[action.identity] = attempt
            return
        if self.refused:
            self.refused.pop(action.identity, None)
        if outcome.reason:  # with none, a failure is a search that found nothing
            self.failures.failed(attempt, position)
        elif outcome.worked:
            # A check of the code without the stashed edits says nothing of a failure with them.
            stashes = self.files.stashes + [position for one in action.commands if one.subcommand == "stash"]
            self.failures.succeeded(attempt, max(stashes) if stashes and action.jobs else -1)
        self.files.add(attempt)
        for job in action.jobs:
            self.checks[job.kind, bool(job.targets or job.filtered)] = attempt
        if action.skill and outcome.worked:
            self.skills[action.skill] = attempt.result.ref
        if action.acts and not (action.jobs or outcome.failed):
            self._add_deed(attempt, action.identity, action.description)
        done = [one for one in action.commands if one.acts and took_effect(one, "", action, outcome, attempt.output)]
        is_reported = not action.looks and "commit" in action.script and commit_in(attempt.output)
        if is_reported or (outcome.worked and any(one.is_a("commits") for one in done)):
            self.commit, self.files.committed = attempt, attempt.position
            self._add_deed(attempt, attempt.result.ref, COMMIT)
        for command in (one for one in done if not one.is_a("commits")):
            self._add_deed(attempt, command.text, command.text, command)

    def _add_deed(self, attempt: Attempt, key: str, text: str, command: Command | None = None) -> None:
        self.deeds[key] = Deed(attempt, text, self.deeds[key].times + 1 if key in self.deeds else 1, command)


def _file_names(found: Iterable[str]) -> set[str]:
    """A traceback gives a file's whole path, and an edit often only its end."""
    return {name.rpartition("/")[2] for name in found}


def _covers(passed: Action, failed: Action) -> bool:
    """Return whether an action holds all the work of the one that failed. All the tests cover some."""
    if not failed.script:
        return failed.purpose == passed.purpose and (not failed.edits or _are_alike(passed.added, failed.added))
    whole = {job.runner for job in passed.jobs if job.kind == "test" and not (job.targets or job.filtered)}
    ran, work = {one.runs for one in passed.commands}, [one for one in failed.working if one.name not in FILE_TOOLS]
    is_repeated = failed.purpose in (passed.purpose, *passed.pipelines)
    if not (is_repeated or (work and passed.shows_result)):
        return False
    return all(one.runs in ran or ((job := read_job(one.runs)) and job.runner in whole) for one in work) and (
        bool(failed.jobs) or is_repeated
    )


def _corrects(passed: Action, failed: Action) -> bool:
    """Return whether a call is the failed one, put right: on the same files and checks, in much the same words."""

    def aim(action: Action) -> object:
        target = action.arguments[:1] if action.acts else ()
        return (
            action.call.name,
            action.changes,
            action.looks,
            target,
            [job._replace(runner=job.runner.split()[-1]) for job in action.jobs],
        )

    if aim(passed) != aim(failed) or _file_names(failed.paths) - _file_names(passed.paths) or not passed.shows_result:
        return False
    return _are_alike(*(action.script or action.given for action in (passed, failed)))


def _are_alike(one: str, other: str) -> bool:
    a, b = set(terms(one[:ENDS_READ])), set(terms(other[:ENDS_READ]))
    return len(a & b) >= SIMILAR * len(a | b)
