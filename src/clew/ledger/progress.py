"""Where a run's work stands: failures and their fixes, checks, deeds, refusals, skills, the to-do list and the plan."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Literal, NamedTuple

from clew.bounded import BoundedMap
from clew.decoding import load_json
from clew.ledger.calls import Action, read_job
from clew.ledger.english import NEGATES, WORK_VERBS, any_of
from clew.ledger.files import ChangedFiles
from clew.ledger.observation import Observation
from clew.ledger.reading import Attempt, RunReader
from clew.ledger.results import ENDS_READ, commit_in, took_effect
from clew.ledger.shell import FILE_TOOLS, SCRIPT_READ, TABLE, Command
from clew.ledger.statements import intent_in, narrates, split_code
from clew.words import LINE_LIMIT, clip, encodable, names, sentences, squeeze, terms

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


STEPS_KEPT = 60  # of one list
RESTATED = 0.7  # share of a step's terms with which a sentence is about that step
SENTENCES_READ = 40  # of one reply, for steps that it calls done

_FIELDS = TABLE["to_do"]
_STATUS: dict[str, str] = {word: status for status, words in TABLE["to_do"]["statuses"].items() for word in words}
_BOXES = {" ": "open", "x": "done", "X": "done", "-": "in progress", "~": "in progress"}
_ITEM = re.compile(r"(?:#{2,4} |\*\*)?(?:(?:Step )?\d{1,2}[.):] |[-*] (?:\[(?P<box>[ xX~-])\] )?)\s*(?P<text>\S.*)")
_TICKED = re.compile(r"[✅✓✔☑]|\((?:already )?(?:done|completed?)\)|[-–:] (?:done|completed?)\W*$|^~~", re.IGNORECASE)
_NAMES_PLAN = any_of(r"plan(?=\W*$| is| to)|(?:next|remaining) steps|to-?do(?: list)?(?=\W*$)")
_IMPERATIVE = any_of(
    rf"^\W*(?:first,? |then,? )?(?:{WORK_VERBS}|modify|edit|check|verify|test|read|find|look|search|inspect|examine"
    r"|ensure|reproduce|locate|review|revert|restore|import|extract|pass|call|define|handle|clean|compare)"
)
_FOR_USER = any_of(r"you|your|please")
_DONE = any_of(r"done|completed?|finished|in place|(?:I|we)(?:'ve| have)(?: now| also| successfully)? \w+ed")
_NOT_YET = any_of(r"once|when|if|until|unless|as soon as|(?:be|almost|nearly|half|partly|partially) (?:done|complete)")
_NUMBERED = re.compile(r"\bsteps? (\d{1,2})(?:(, | and | ?[-–] ?| to )(\d{1,2}))?\b", re.IGNORECASE)


class WorkItem(NamedTuple):
    text: str
    status: str = "open"  # or "in progress", "done" or "dropped"


class Plan(NamedTuple):
    ref: str
    position: int
    standing: Literal["approved", "not approved", "stated"]  # the last is a plan in prose, which nobody was asked about
    title: str
    steps: list[WorkItem]
    text: str


class Plans:
    def __init__(self) -> None:
        self.to_do = BoundedMap[str, WorkItem](STEPS_KEPT)  # by id, in the agent's order
        self.updated: Attempt | None = None  # the call that last changed the list
        self.plan: Plan | None = None

    def add_result(self, attempt: Attempt) -> None:
        given: Any = None
        if attempt.action.plans:
            with suppress(ValueError):
                given = load_json(attempt.action.call.arguments)
        if not isinstance(given, dict):
            return
        if text := _field(given, "plan"):
            if attempt.outcome.worked or attempt.outcome.status == "refused":
                title = next((line.lstrip("# ") for line in text.splitlines() if line.startswith("# ")), "")
                standing: Any = "approved" if attempt.outcome.worked else "not approved"
                self.plan = Plan(attempt.ref, attempt.position, standing, _plain(title), _outline(text), text)
        elif attempt.outcome.worked and not given.get("merge") and [] in map(given.get, _FIELDS["list"]):
            self.to_do.clear()
        elif attempt.outcome.worked and (found := list(islice(_entries(given, attempt.output), STEPS_KEPT))):
            if "status" not in given and "subject" not in given and not given.get("merge") and not _field(given, "id"):
                self.to_do.clear()
            for key, text, status in found:
                self._update(key, text, status)
            self.updated = attempt

    def add_reply(self, text: str, ref: str, position: int) -> None:
        """Take in the agent's prose, which may state a plan, or call steps of the last one done."""
        if steps := _stated(text[:SCRIPT_READ]):
            self.plan = Plan(ref, position, "stated", "", steps, "\n".join(step.text for step in steps))
        elif self.plan and _DONE.search(text, 0, SCRIPT_READ):
            said = [
                part for one in sentences(text[:SCRIPT_READ])[:SENTENCES_READ] for part in re.split("; |, now", one)
            ]
            for sentence in said:
                is_unsure = NEGATES.search(sentence) or _NOT_YET.search(sentence) or "?" in sentence
                if _DONE.search(sentence) and not (is_unsure or narrates(sentence)):
                    _tick(self.plan.steps, sentence)

    def _update(self, key: str, text: str, status: str) -> None:
        old = self.to_do.get(key)
        item = WorkItem(_plain(text) or (old.text if old else f"#{key}"), status or (old.status if old else "open"))
        if old:
            self.to_do.update({key: item})  # which keeps its place
        else:
            self.to_do[key] = item


def _field(given: dict[str, Any], kind: str) -> str:
    values = (given.get(name) for name in _FIELDS[kind])
    return next((encodable(str(one)[:SCRIPT_READ]) for one in values if one and isinstance(one, str | int)), "")


def _entries(given: dict[str, Any], output: str) -> Iterator[tuple[str, str, str]]:
    """Yield the id, text and status of each item that a call lists, adds or updates. The last two may be empty."""
    listed = next((given[name] for name in _FIELDS["list"] if name in given), None)
    if isinstance(listed, str):
        yield from ((str(n), *item) for n, item in enumerate(_outline(listed[:SCRIPT_READ])))
    elif isinstance(listed, list):
        for n, one in enumerate(listed):
            fields = one if isinstance(one, dict) else {"content": one}
            yield _field(fields, "id") or str(n), _field(fields, "text"), _status(fields)
    elif "subject" in given or (_field(given, "id") and "status" in given):
        numbered = re.search(r'(?:#|"id": ?")(\w+)', output[:LINE_LIMIT])  # a new task gets its id in the result
        subject = _field({"subject": given.get("subject")}, "text")
        yield _field(given, "id") or (numbered[1] if numbered else subject), subject, _status(given)


def _status(fields: dict[str, Any]) -> str:
    return _STATUS.get(re.sub(r"[_-]", " ", str(fields.get("status")).lower()), "")


def _outline(text: str) -> list[WorkItem]:
    """Return a document's steps: its boxes, else its numbered headings, else its outermost items."""
    found = list(filter(None, map(_ITEM.match, split_code(text)[0].splitlines())))
    boxes, headings = [one for one in found if one["box"]], [one for one in found if one[0][0] == "#"]
    numbered = [one for one in found if one[0][0].isdigit()]
    return [_item(one) for one in (boxes or headings or numbered or found)[:STEPS_KEPT]]


def _stated(reply: str) -> list[WorkItem]:
    """Return the steps of the last list that a reply introduces as what the agent will do."""
    lists = [("", list[re.Match[str]]())]  # each with the sentence that leads to it
    for line in filter(str.strip, reply.splitlines()):
        if item := _ITEM.match(line):
            lists[-1][1].append(item)
        elif not line[0].isspace():
            lists.append((line.rstrip()[-LINE_LIMIT:], []))
    for line, items in reversed(lists):
        lead = sentences(line)[-1] if line and len(items) > 1 else ""
        introduces = (lead.rstrip("*").endswith(":") or line.startswith(("#", "**"))) and not _FOR_USER.search(lead)
        are_orders = 2 * sum(bool(_IMPERATIVE.match(item["text"])) for item in items) > len(items)
        is_plan = introduces and are_orders and (_NAMES_PLAN.search(lead) or intent_in([lead]))
        if is_plan or (len(items) > 1 and all(item["box"] for item in items)):
            return list(map(_item, items[:STEPS_KEPT]))
    return []


def _item(found: re.Match[str]) -> WorkItem:
    return WorkItem(_plain(found["text"]), "done" if _TICKED.search(found["text"]) else _BOXES[found["box"] or " "])


def _tick(steps: list[WorkItem], sentence: str) -> None:
    """Mark as done the steps that a sentence names, by their numbers or their words."""
    numbers, said = set[int](), set(terms(sentence))
    for first, between, last in _NUMBERED.findall(sentence):
        is_range = between.strip() in ("-", "–", "to")
        numbers.update(range(int(first), int(last) + 1) if is_range else map(int, filter(None, (first, last))))
    for n, step in enumerate(steps):
        about = set(terms(step.text))
        if n + 1 in numbers or (len(about) > 1 and len(about & said) >= RESTATED * len(about)):
            steps[n] = step._replace(status="done")


def _plain(text: str) -> str:
    return clip(squeeze(text[: 2 * LINE_LIMIT].replace("**", "")).rstrip(":"), LINE_LIMIT)
