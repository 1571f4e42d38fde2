"""The lines of a ledger that tell the exact state of the work: what is done, and what is open."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain, islice
from typing import Literal, NamedTuple

from clew.ledger.files import is_same
from clew.ledger.ledger import Ledger
from clew.ledger.progress import COMMIT, WorkItem
from clew.ledger.reading import Attempt
from clew.ledger.results import commit_in, gist
from clew.ledger.shell import SCRIPT_READ, TABLE
from clew.store.refs import short
from clew.words import clip, counted, names, squeeze

STILL_FAILING = 24  # steps; a failure left alone for longer was probably worked around, unless it is a check's
STILL_MEANT = 30  # calls, after which what the agent meant to do is done or given up
LAPSE = 2  # messages of the user's, after which a plan that was not begun has lapsed
CALL_LENGTH, RESULT_LENGTH, STEP_LENGTH, SAID_LENGTH = 110, 170, 120, 260  # characters of each
FAILURES, LAST_CALLS, DEEDS, REFUSALS, EDITS, FILES_NAMED = 3, 5, 8, 4, 4, 4  # the most that are told
LIST_LENGTH = 1.0  # characters that one list may have, for each token of room: about a quarter of it
_FILE = re.compile(rf"[\w./-]*[\w-]\.(?:{TABLE['patterns']['file_ending']})")
_TOP_FOLDER = re.compile(r"(?:/(?:Users|home)/[^/]+)?/[^/]+/")
_LONG_PATH = re.compile(r"(?<![\w:/.])(?:/[\w.@-]+){3,}(?=(?:/[\w.@-]+){2})")
_CHECKS = {
    "test": "Tests",
    "lint": "Lint",
    "types": "Type check",
    "build": "Build",
    "all": "Checks",
    "script": "Script",
}
# The order of the lines within their sections.
_FILES, _EDITS, _DEEDS, _COMMIT, _PASSED, _FINISHED, _SKILLS = range(7)
_PLAN, _TO_DO, _UNTOUCHED, _FAILING, _ASKED, _TURN, _CALLS, _NEXT = range(8)


class StatusLine(NamedTuple):
    section: Literal["rules", "done", "open"]
    order: tuple[int, int]  # within its section
    text: str  # one item of a list, perhaps of several lines


def status_lines(ledger: Ledger, position: int, in_view: set[str], room: float) -> Iterator[StatusLine]:
    """Yield the lines, the most needed first. They have about `room` tokens; one that does not fit is passed over."""
    status = _Status(ledger, position, in_view, int(LIST_LENGTH * room))
    deeds = status.deeds()
    yield from chain(status.refusals(), status.to_do(), status.checks(), status.failures(), status.files())
    yield from chain(status.questions(), status.intent(), status.plan(), status.untouched(), status.turn())
    yield from chain(status.commit(), status.skills(), islice(deeds, DEEDS // 2), status.last_calls(), deeds)
    yield from chain(status.finished(), status.edits())


@dataclass
class _Status:
    """Words each part of the state. Whatever says "since" names its end, as the run goes on under the same ledger."""

    ledger: Ledger
    position: int
    in_view: set[str]
    length: int  # characters of one list
    told: set[Attempt] = field(default_factory=set)  # so that no call is told twice

    def refusals(self) -> Iterator[StatusLine]:
        for one in islice(reversed(self.ledger.progress.refused.values()), REFUSALS):
            doubtful = "" if one.said else one.objection  # any tool could have printed it, so it is only quoted
            if one.ref in self.in_view or one.action.asks or (one.action.plans and not doubtful):
                continue
            self.told.add(one)
            text, since = (
                f"- {_ref(one)} Refused, so not done: {_call(one)}",
                self.ledger.progress.files.since(one.position),
            )
            if any(is_same(path, other) for path in one.action.changed for other in since):
                text += " (another edit of that file went through later)"
            if doubtful:
                text += f"; its result gives this reason:{_quoted(doubtful)}"
            yield StatusLine("rules", (0, one.position), text)

    def to_do(self) -> Iterator[StatusLine]:
        plans = self.ledger.plans
        if plans.updated and (left := [one for one in plans.to_do.values() if one.status in ("open", "in progress")]):
            title = f"To-do list, {len(left)} of {len(plans.to_do)} not marked done at {_ref(plans.updated)}"
            yield StatusLine("open", (_TO_DO, 0), f"- {title}:{self._steps(left, '[{}] ')}")

    def finished(self) -> Iterator[StatusLine]:
        plans = self.ledger.plans
        if plans.updated and (
            done := [clip(one.text, STEP_LENGTH) for one in plans.to_do.values() if one.status == "done"]
        ):
            listed = _listed(done, self.length // 2, "; ")
            yield StatusLine("done", (_FINISHED, 0), f"- To-do items marked done by {_ref(plans.updated)}: {listed}")

    def plan(self) -> Iterator[StatusLine]:
        """Tell the latest plan. Once a turn has ended after work on it, the agent's own account tells more."""
        plan, updated = self.ledger.plans.plan, self.ledger.plans.updated
        if not plan or (plan.standing == "stated" and plan.ref in self.in_view):
            return
        progress = self.ledger.progress
        work = chain(
            (one.call for one in progress.files.changes.values()), (one.attempt.call for one in progress.deeds.values())
        )
        asks_since = sum(ask.position > plan.position for ask in self.ledger.asks)
        is_over = asks_since > LAPSE or any(plan.position < call.position < self.ledger.turn_ended for call in work)
        is_listed = updated is not None and updated.position > plan.position
        title = f"[{short(plan.ref)}] Your plan{f' ({plan.title})' if plan.title else ''}"
        title += "" if plan.standing == "stated" else f" was {plan.standing} then"
        if plan.steps and not (is_over or is_listed):
            steps = [WorkItem(one.text, self._progress_of(one, plan.position - 1)) for one in plan.steps]
            yield StatusLine("open", (_PLAN, 0), f"- {title}. Its steps, done or not:{self._steps(steps, '[{}] ')}")
        elif plan.standing != "stated":
            yield StatusLine("done" if is_over else "open", (_FINISHED if is_over else _PLAN, 1), f"- {title}.")

    def untouched(self) -> Iterator[StatusLine]:
        """Name the files of the plan or the ask that are still as they were, once work on the others has begun."""
        plan, ask = self.ledger.plans.plan, self.ledger.asks[-1] if self.ledger.asks else None
        source = plan if plan and not (ask and ask.position > plan.position) else ask
        if source is None or source.position < self.ledger.turn_ended:
            return
        changed = set(self._changed_since(source.position))
        kinds = {posixpath.splitext(name)[1] for name in changed}
        files = _files_in(source.text)
        left = [name for name in files if name not in changed and posixpath.splitext(name)[1] in kinds]
        if left and len(changed.intersection(files)) > 1:
            text = (
                f"- Files named in [{short(source.ref)}] with no edit {self._since}: {_listed(left, self.length // 2)}"
            )
            yield StatusLine("open", (_UNTOUCHED, 0), text)

    def files(self) -> Iterator[StatusLine]:
        changes = self.ledger.progress.files.changes
        latest = sorted(changes, key=lambda path: (changes[path].is_new, -changes[path].call.position))
        places = defaultdict(list)
        for path in latest:
            top = _TOP_FOLDER.match(path)
            places[top[0] if top else ""].append(path)
        for number, (place, paths) in enumerate(places.items()):
            folder = posixpath.dirname(posixpath.commonprefix(paths)) if len(paths) > 1 else ""
            folder = f"{folder}/" if len(folder) > (1 if place else 12) else ""
            kinds = defaultdict(list)
            for path in paths:
                kinds[changes[path].how].append(squeeze(path.removeprefix(folder)))
            parts = (f"{how} {_listed(files, self.length * 3 // (len(kinds) + 1))}" for how, files in kinds.items())
            yield StatusLine(
                "done", (_FILES, number), f"- Files{f' in {squeeze(folder)}' if folder else ''}: {'; '.join(parts)}"
            )

    def edits(self) -> Iterator[StatusLine]:
        """Tell what the latest cut edit of each file added and removed."""
        present = self.ledger.progress.files.present
        latest = {one.action.edits: one for one in self._cut if one.action.edits and one.outcome.worked}
        for one in sorted(latest.values(), key=lambda one: -one.position)[:EDITS]:
            is_kept = len(one.action.edits) == 1 and any(is_same(one.action.edits[0], path) for path in present)
            if is_kept and one not in self.told and (changed := _difference(one)):
                text = f"- {_ref(one)} Edit of {posixpath.basename(one.action.edits[0])}:{changed}"
                yield StatusLine("done", (_EDITS, one.position), text)

    def checks(self) -> Iterator[StatusLine]:
        """Tell the latest run of each kind of check, and the latest whole run if that one was narrowed."""
        checks, kinds = self.ledger.progress.checks, defaultdict[Attempt, list[str]](list)
        for (kind, is_narrow), one in reversed(checks.items()):
            whole = checks.get((kind, False), one)
            if not (is_narrow and whole.position > one.position) and _CHECKS[kind] not in kinds[one]:
                kinds[one].insert(0, _CHECKS[kind])
        for one, labels in kinds.items():
            is_failing = bool(one.outcome.reason) or one.outcome.status == "timed out"
            if labels and not (is_failing and self._is_fixed(one)):
                self.told.add(one)
                # Of several checks in a script that failed, some may not have run.
                label = "Checks" if is_failing and len(one.action.jobs) > 1 else " and ".join(labels).capitalize()
                text = f"- {_ref(one)} {label}: {self._told(one, self._edited_since(one.position))}"
                yield StatusLine(
                    "open" if is_failing else "done", (_FAILING if is_failing else _PASSED, one.position), text
                )
        if (
            not checks
            and self._has_shell
            and not all(one.is_new for one in self.ledger.progress.files.present.values())
        ):
            yield StatusLine("open", (_FAILING, 0), f"- No test suite, linter or build was seen to run {self._until}.")

    def failures(self) -> Iterator[StatusLine]:
        failing = (one for one in reversed(self.ledger.progress.failures.open.values()) if self._still_fails(one))
        for one in islice(failing, FAILURES):
            self.told.add(one)
            yield StatusLine(
                "open", (_FAILING, one.position), f"- {_ref(one)} {self._told(one, 'not seen to work since')}"
            )

    def commit(self) -> Iterator[StatusLine]:
        progress = self.ledger.progress
        if last := progress.commit:
            self.told.add(last)
            later = (deed.command for deed in progress.deeds.values() if deed.attempt.position > last.position)
            is_reset = any(command and command.subcommand in ("reset", "revert") for command in later)
            since = "a reset or revert came after it" if is_reset else self._edited_since(last.position)
            text = f"- {_ref(last)} Latest commit; {since}"
            yield StatusLine("done", (_COMMIT, 0), text + _quoted(commit_in(last.output)))
        elif any(one.how != "written" or not one.is_new for one in progress.files.present.values()):
            yield StatusLine("done", (_COMMIT, 0), f"- You made no commit {self._until}.")

    def deeds(self) -> Iterator[StatusLine]:
        progress = self.ledger.progress
        latest = (deed for deed in reversed(progress.deeds.values()) if deed[:2] != (progress.commit, COMMIT))
        for number, (one, text, times, command) in enumerate(islice(latest, DEEDS)):
            self.told.add(one)
            count = f", {times} times in all" * (times > 1 and one.outcome.status != "unknown")
            line = commit_in(one.output) if text == COMMIT else gist(one.output, one.action, one.outcome, command)
            is_sure = not command or one.action.working == [command] or line
            ending = one.ending if one.outcome.status == "unknown" or one.action.acts else "done" if is_sure else "ran"
            said = f"- {_ref(one)} {clip(_short(text), 2 * CALL_LENGTH)} ({ending}{count})"
            yield StatusLine("done", (_DEEDS, DEEDS * one.position - number), said + _quoted(line))

    def skills(self) -> Iterator[StatusLine]:
        if loaded := [f"{name} [{short(ref)}]" for name, ref in reversed(self.ledger.progress.skills.items())]:
            yield StatusLine("done", (_SKILLS, 0), f"- Skills loaded: {_listed(loaded, self.length // 2)}")

    def questions(self) -> Iterator[StatusLine]:
        for one in self.ledger.unanswered:
            if one.ref not in self.in_view:
                text = f'- [{short(one.ref)}] You asked, and got no direct answer: "{_clipped(one.text, SAID_LENGTH)}"'
                yield StatusLine("open", (_ASKED, one.position), text)

    def intent(self) -> Iterator[StatusLine]:
        said = self.ledger.intent
        if said and said.ref not in self.in_view and self.ledger.position == self.position:
            calls = sum(one.position >= said.position for one in self.ledger.attempts)
            text = f'You said, {counted(calls, "call")} ago: "{clip(said.text, SAID_LENGTH)}"'
            yield from [StatusLine("open", (_NEXT, 0), f"- [{short(said.ref)}] {text}")] * (calls < STILL_MEANT)

    def turn(self) -> Iterator[StatusLine]:
        """Say how far the work on the latest ask has come, unless the list of files says as much."""
        ask, files = self.ledger.asks[-1] if self.ledger.asks else None, self.ledger.progress.files
        if not (ask and self._cut and self._has_shell and self.ledger.position == self.position):
            return
        if any(command.is_a("editors") for one in self.ledger.attempts for command in one.action.commands):
            return
        if self._cut[-1].position > ask.position > self.ledger.turn_ended:
            changed, how_far = files.since(ask.position), self._edited_since(ask.position)
            if changed and all(files.changes[path].is_new for path in files.changes):
                how_far = f"no file that you had read was edited {self._until}"
            elif changed and len(changed) == len(files.changes):
                return
            yield StatusLine(
                "open", (_TURN, 0), f"- The ask at [{short(ask.ref)}] has no closing answer yet; {how_far}."
            )

    def last_calls(self) -> Iterator[StatusLine]:
        """Tell the last cut calls of the turn that is under way."""
        current = (one for one in self._cut if one.position > self.ledger.turn_ended)
        latest = {one.action.identity: one for one in current if one.action.delegates or not one.action.plans}
        for one in sorted(latest.values(), key=lambda one: (-one.position, -one.call.line))[:LAST_CALLS]:
            if one.action.identity not in {other.action.identity for other in self.told} and not self._is_fixed(one):
                self.told.add(one)
                text = f"- {_ref(one)} Recent call: {self._told(one)}{_difference(one) * one.outcome.worked}"
                yield StatusLine("open", (_CALLS, 100 * one.position + one.call.line), text)

    def _told(self, one: Attempt, remark: str = "") -> str:
        """Return a call with its outcome, and the line of its result that matters."""
        same = [other for other in self.ledger.attempts if other.action.identity == one.action.identity]
        times = sum(other.answer == one.answer for other in same)
        notes = "; ".join(filter(None, [one.ending, f"{times} times with this result" * (times > 1), remark]))
        return _call(one) + f" ({notes})" * bool(notes) + _quoted(_short(gist(one.output, one.action, one.outcome)))

    def _progress_of(self, step: WorkItem, position: int) -> str:
        """Return what is known of a plan's step: that the agent called it done, or whether its files were edited."""
        files, changed = set(_files_in(step.text)), set(self._changed_since(position))
        if step.status == "done" or not files:
            return "said to be done" * (step.status == "done")
        return "file changed since" if files <= changed else "" if files & changed else "file not changed since"

    def _changed_since(self, position: int) -> list[str]:
        files = self.ledger.progress.files.since(position)
        return list(dict.fromkeys(squeeze(posixpath.basename(path)) for path in files))

    def _edited_since(self, position: int) -> str:
        files = self._changed_since(position)
        more = f" and {len(files) - FILES_NAMED} more" * (len(files) > FILES_NAMED)
        return f"changed since: {', '.join(files[:FILES_NAMED])}{more}" if files else f"no edit {self._since}"

    def _steps(self, steps: Sequence[WorkItem], mark: str) -> str:
        texts = [f"{mark.format(status) * bool(status)}{clip(text, STEP_LENGTH)}" for text, status in steps]
        return "\n  - " + _listed(texts, self.length, "\n  - ")

    def _still_fails(self, one: Attempt) -> bool:
        """Return whether a failure is likely to matter: it is recent, and no like call has been made since."""
        action = one.action
        if one in self.told or action.looks or (action.changed and not action.script):
            return False
        later = (other.action.main for other in self.ledger.attempts if other.position > one.position)
        is_retried = any(
            main.name == action.main.name and main.operands[:1] == action.main.operands[:1] for main in later
        )
        return not is_retried and self.position - one.position < STILL_FAILING and one.ref not in self.in_view

    def _is_fixed(self, one: Attempt) -> bool:
        return any(failure.ref == one.result.ref for failure in self.ledger.progress.failures.fixed)

    @cached_property
    def _cut(self) -> list[Attempt]:
        return [one for one in self.ledger.attempts if one.ref not in self.in_view]

    @cached_property
    def _has_shell(self) -> bool:
        return any(one.action.script or one.action.changed for one in self.ledger.attempts)

    @property
    def _until(self) -> str:
        return f"up to [{short(self.ledger.attempts[-1].result.ref)}]"

    @property
    def _since(self) -> str:
        return f"since, {self._until}"


def _files_in(text: str) -> list[str]:
    """Return the names of the files that a text mentions, in order."""
    paths = sorted(filter(_FILE.fullmatch, names(text[:SCRIPT_READ])), key=text.find)
    return list(dict.fromkeys(map(posixpath.basename, paths)))


def _call(one: Attempt) -> str:
    text = _short(one.action.text) if one.action.arguments else f"{one.action.text} (no arguments)"
    return _clipped(text, CALL_LENGTH)


def _clipped(text: str, length: int) -> str:
    """Return a text without as much of its middle as is too long."""
    return text if len(text) <= length else f"{text[: length // 2]} … {text[-length // 2 :]}"


def _short(text: str) -> str:
    """Return a text on one line, with only the end of each long path."""
    return _LONG_PATH.sub("…", squeeze(text))


def _difference(edit: Attempt) -> str:
    """Return the start of what an edit added and of what it removed, as quoted lines. Comments come last."""
    new, old = (dict.fromkeys(map(squeeze, text.splitlines())) for text in (edit.action.added, edit.action.dropped))
    shown = ""
    for sign, these, others in (("+", new, old), ("-", old, new)) if edit.action.edits and old else ():
        lines = sorted((line for line in these if line and line not in others), key=lambda line: line[0] in "/#*")
        shown += _quoted(f"{sign} {clip(' ⏎ '.join(lines), STEP_LENGTH)}") * bool(lines)
    return shown


def _ref(one: Attempt) -> str:
    return f"[{short(one.ref)}]"


def _quoted(text: str) -> str:
    return f"\n  > {clip(squeeze(text), RESULT_LENGTH)}" if text else ""


def _listed(items: Sequence[str], length: int, between: str = ", ") -> str:
    """Return as many items as fit, and how many more there are."""
    count = max(1, sum(total <= length for total in accumulate(len(item) + len(between) for item in items)))
    more = [f"and {len(items) - count} more"] if count < len(items) else []
    return between.join([*items[:count], *more])
