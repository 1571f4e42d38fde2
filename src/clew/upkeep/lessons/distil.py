"""Guidelines that a language model draws from runs, held to the steps that they cite."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, dropwhile
from textwrap import wrap
from typing import Literal

from clew.coach.cues.lessons import remedies, verdict_on
from clew.coach.fixes import Course
from clew.errors import BadOutput
from clew.ledger.reading import Attempt, actions_in, attempts_in
from clew.ledger.speakers import PASTED, Speaker, attributed, is_preamble, spoken_in
from clew.ledger.statements import split_code
from clew.library.edits import QUOTE_LENGTH
from clew.library.entry import Citation
from clew.library.lesson_search import fitting
from clew.library.lessons import Lesson, as_trigger
from clew.models.llm import Llm, read_prompt
from clew.store.secrets.masking import mask
from clew.store.step import PROMPT_ROLES, Step
from clew.store.traces import Traces
from clew.upkeep.lessons.evidence import GUIDELINE
from clew.upkeep.lessons.findings import Account, Finding, account_of, accounts
from clew.words import clip, names, phrases, quote, squeeze, terms

PIECE_LENGTH = 4500  # characters; with the prompt, another run, known lessons and a reply, that fits 4,096 tokens
SAID_LENGTH = 1200  # of a line of the user's or the agent's; a longer message takes several
RESULT_LENGTH = 300  # of a tool's output, whose error is never left out
LEAST_LENGTH = 60  # to which a step is shortened, where many mistakes wait for one fix
CHANGES_KEPT = 3  # of those between a failure and the same call working, the latest
_SPEAKERS = {"user": "The user", "pasted": PASTED.capitalize(), "agent": "The agent", "tool": "A tool"}


@dataclass(frozen=True)
class StepLine:
    number: int
    step: Step
    voice: Speaker
    text: str
    failed: bool = False

    @property
    def shown(self) -> str:
        return f"[{self.number}] {_SPEAKERS[self.voice]}{' (failed)' * self.failed}:\n{quote(self.text)}"


def lines_of(steps: Sequence[Step], first: int = 1) -> list[StepLine]:
    errors = {attempt.result.ref: attempt.outcome.reason for attempt in attempts_in(steps) if attempt.outcome.reason}
    return [
        StepLine(number, step, speaker, text, step.ref in errors)
        for number, step in enumerate(steps, first)
        if step.role not in PROMPT_ROLES and not step.forgotten
        for speaker, said in attributed(step)
        for text in wrap(_telling(step, speaker, said, errors.get(step.ref, "")), SAID_LENGTH, break_on_hyphens=False)
    ]


def pieces(lines: Sequence[StepLine], attempts: Sequence[Attempt]) -> list[list[StepLine]]:
    """Every line, once. A mistake is held back until the piece that has its fix."""
    held = _held_until(lines, attempts)
    groups: defaultdict[tuple[int, int], list[StepLine]] = defaultdict(list)
    for at, line in enumerate(lines):
        until = line.number
        while held.get(until, until) > until:
            until = held[until]
        continues = at > 0 and lines[at - 1].number == line.number  # the rest of a long message may go on overleaf
        groups[(line.number, at) if continues else (until, 0)].append(line)
    packed: list[list[StepLine]] = []
    for _, group in sorted(groups.items()):
        if not packed or _length([*packed[-1], *group]) > PIECE_LENGTH:
            packed.append([])
        packed[-1] += _shortened(group)
    return [sorted(piece, key=lambda line: line.number) for piece in packed]


def _held_until(lines: Sequence[StepLine], attempts: Sequence[Attempt]) -> dict[int, int]:
    """For a step, the later one that it must be read with."""
    numbers, held = {line.step.ref: line.number for line in lines}, dict[int, int]()
    pairs = [(attempt.ref, attempt.result.ref) for attempt in attempts] + list(_mends(attempts))
    for before, line, after in zip(lines, lines[1:], lines[2:], strict=False):
        if before.voice == "agent" and line.voice == "user" and after.voice == "agent":  # it may be a correction
            pairs += [(before.step.ref, line.step.ref)]
    for early, late in pairs:
        if early in numbers and late in numbers:
            held[numbers[early]] = max(held.get(numbers[early], 0), numbers[late])
    return held


def _mends(attempts: Sequence[Attempt]) -> Iterator[tuple[str, str]]:
    """A failure, and the changes after it, each with the call that then worked."""
    course = Course()
    fixes = {slip.ref: slip.fix.ref for one in attempts for slip in course.take(one).fixed if slip.fix}
    for at, failure in enumerate(attempts):
        if failure.outcome.reason:
            later = [one for one in attempts[at + 1 :] if one.outcome.worked]
            again = next((one for one in later if one.action.purpose == failure.action.purpose), None)
            if fix := fixes.get(failure.result.ref):
                yield failure.result.ref, fix
            if mend := again or next(iter(later), None):
                changes = [one for one in later[: later.index(mend)] if one.action.changes]
                yield from ((one.result.ref, mend.result.ref) for one in [failure, *changes[-CHANGES_KEPT:]])


def _telling(step: Step, speaker: Speaker, text: str, error: str) -> str:
    match speaker:
        case "tool":
            return clip(error or squeeze(text[: 10 * RESULT_LENGTH]), RESULT_LENGTH) or "(no output)"
        case "agent" if calls := [action.description for action in actions_in(step)]:
            return squeeze(" ".join([clip(split_code(text)[0], SAID_LENGTH // 2), *(f"`{call}`" for call in calls)]))
    return "" if is_preamble(step.text) else squeeze(text)


def _shortened(group: list[StepLine]) -> list[StepLine]:
    most = SAID_LENGTH
    while _length(group) > PIECE_LENGTH and most > LEAST_LENGTH:
        most = most * 3 // 4
        group = [replace(line, text=clip(line.text, most)) for line in group]
    while _length(group) > PIECE_LENGTH:  # the first mistake and the fix say the most
        del group[len(group) // 2]
    return group


def _length(lines: Sequence[StepLine]) -> int:
    return sum(len(line.shown) + 1 for line in lines)


GROUNDED = 0.4  # of the advice's terms, that the steps must hold; a guideline is more general than they are
FEWEST_TERMS = 2
FROM_TOOL = 1 / 3  # of the advice's terms, that mark it as a tool's if no one else said them
_EXACT = re.compile(r"`([^`]+)`|(?<!\w)(--?[a-z][\w-]*|\d+)")


def is_borne_out(advice: str, cited: Sequence[StepLine], attempts: Sequence[Attempt]) -> bool:
    """Its names are all in the steps, and so is much of the rest; and what it advises did not simply fail."""
    said, held = set(terms(advice)), _terms(cited)
    if not _exact(advice) <= held or len(said & held) < max(GROUNDED * len(said), FEWEST_TERMS):
        return False
    return all(verdict_on([remedy], attempts) != "misfired" for remedy in remedies(advice))


def is_from_tool(trigger: str, advice: str, cited: Sequence[StepLine], steps: Iterable[Step]) -> bool:
    """Whether only a tool or a paste gave its substance, or said it first: an agent may repeat what it has read."""
    said = set(terms(advice))
    unspoken = (said & _terms(cited)) - _terms(line for line in cited if line.voice in ("user", "agent"))
    if unspoken & _exact(advice) or len(unspoken) >= FROM_TOOL * len(said):
        return True
    errors = _phrases(" ".join(line.text for line in cited if line.failed))  # which a trigger may well quote
    commands = {tuple(held) for span in re.findall(r"`([^`]+)`", advice) if len(held := terms(span)) > 1}
    wanted = _phrases(advice) | (_phrases(trigger) - errors) | commands
    for is_foreign, words in chain.from_iterable(map(spoken_in, steps)):
        text = f" {' '.join(terms(words))} "
        if (met := {phrase for phrase in wanted if f" {' '.join(phrase)} " in text}) and is_foreign:
            return True
        wanted -= met
    return False


def _exact(advice: str) -> set[str]:
    """The terms of what cannot be paraphrased: commands, options, paths and numbers."""
    return set(terms(" ".join([*names(advice), *map("".join, _EXACT.findall(advice))])))


def _terms(lines: Iterable[StepLine]) -> set[str]:
    return {term for line in lines for term in terms(line.text)}


def _phrases(text: str) -> set[tuple[str, ...]]:
    return set(phrases(terms(text)))


FROM_FAILURE, FROM_OTHERS = 3, 2  # guidelines, the most; ALTK-Evolve's limits
KNOWN_SHOWN, KNOWN_LENGTH, KNOWN_FLOOR = 4, 200, 0.15
TASK_LENGTH, CONTRAST_LENGTH = 400, 1500  # characters
TRIGGER_LENGTH, ADVICE_LENGTH = 160, 400  # characters; a longer guideline retells the run
REPLY_TOKENS = 1500
PIECE_SECONDS = 300  # a small model on a CPU writes a few tokens a second
_ENDED = {True: "succeeded", False: "failed", None: "has no known outcome"}
logger = logging.getLogger("clew")


@dataclass(frozen=True)
class Guideline:
    steps: list[int]  # first, since a model keeps closer to steps that it has just named
    trigger: str
    advice: str
    reason: str
    kind: Literal["strategy", "recovery", "optimisation"]
    known: int = 0


@dataclass(frozen=True)
class Guidelines:
    guidelines: list[Guideline]


def distil(
    llm: Llm, traces: Traces, runs: Sequence[str], known: Sequence[Lesson]
) -> Iterator[tuple[str, list[Finding]]]:
    """Each run as it is finished, with its findings. It raises as `llm` does, but passes over an unusable reply."""
    store, known = traces.store, list(known)
    ended = sorted((one.time, one.run, one.task, one.success) for one in (accounts(store) if runs else ()) if one.task)
    latest = {(task, success): run for _, run, task, success in ended}
    for run in runs:
        account, findings = account_of(store.trace_file(run)), []
        if account and any(step.role == "assistant" for step in account.steps):
            other = None if account.success is None else latest.get((account.task, not account.success))
            findings = _Reader(llm, account, account_of(store.trace_file(other)) if other else None, known).read()
        subjects = {lesson.subject for lesson in known}
        known += [_as_lesson(finding) for finding in findings if finding.subject not in subjects]
        yield run, findings


class _Reader:
    """For one run."""

    def __init__(self, llm: Llm, account: Account, other: Account | None, known: Sequence[Lesson]) -> None:
        self._llm, self._account, self._known = llm, account, known
        self._lines, self._attempts = lines_of(account.steps), list(attempts_in(account.steps))
        self._others = other.steps if other else []
        self._contrast = _parting(self._lines, lines_of(self._others, len(account.steps) + 1))
        self._task = next((line for line in self._lines if line.voice == "user"), None)
        self._most = FROM_FAILURE if account.success is False else FROM_OTHERS
        self._kept: list[tuple[int, Finding]] = []  # each with its merit, the best first

    def read(self) -> list[Finding]:
        every = pieces(self._lines, self._attempts)
        for number, piece in enumerate(every, 1):
            text = " ".join(line.text for line in piece)
            near = fitting(text, self._known, KNOWN_FLOOR)[:KNOWN_SHOWN]
            asked = read_prompt(__package__, "distiller"), self._question(piece, f"part {number} of {len(every)}", near)
            try:
                reply = self._llm.complete("distil", *asked, Guidelines, seconds=PIECE_SECONDS, max_tokens=REPLY_TOKENS)
            except BadOutput as error:
                logger.warning("part %d of run %s gave no guidelines: %s", number, self._account.run, error)
                continue
            for guideline in reply.guidelines:
                self._weigh(guideline, piece, near)
        return [finding for _, finding in self._kept]

    def _question(self, piece: list[StepLine], part: str, near: list[Lesson]) -> str:
        success, task = self._account.success, self._task
        sections = {
            "Known lessons": [f"{n}. {clip(squeeze(one.told), KNOWN_LENGTH)}" for n, one in enumerate(near, 1)],
            "The task": [quote(clip(task.text, TASK_LENGTH))] if task and task not in piece else [],
            "Your guidelines from earlier parts. To correct one, give its trigger again": [
                f"- {_as_lesson(finding).told}" for _, finding in self._kept
            ],
            f"The run, which {_ENDED[success]} ({part})": [line.shown for line in piece],
            f"Another run of this task, which {_ENDED[not success]}. Say what made the difference": [
                line.shown for line in self._contrast
            ],
        }
        shown = ("\n".join([f"## {name}", *lines]) for name, lines in sections.items() if lines)
        return "\n\n".join([*shown, f"Give at most {self._most} guidelines."])

    def _weigh(self, guideline: Guideline, piece: list[StepLine], near: list[Lesson]) -> None:
        own = [line for line in piece if line.number in guideline.steps]
        cited = own + [line for line in self._contrast if line.number in guideline.steps]
        # A small model names a known lesson at random, so the steps must bear that one out too.
        named = [one for n, one in enumerate(near, 1) if n == guideline.known]
        offered = (one for one in [*named, *_as_new(guideline)] if is_borne_out(one.advice, cited, self._attempts))
        if not own or not (lesson := next(offered, None)):
            return
        steps = [*self._account.steps, *self._others]
        from_tool = lesson.from_tool or is_from_tool(lesson.trigger, lesson.advice, cited, steps)
        finding = Finding(
            kind=lesson.kind,
            subject=lesson.subject or GUIDELINE + lesson.wording,
            trigger=lesson.trigger,
            advice=lesson.advice,
            reason=lesson.reason,
            run=self._account.run,
            sources=tuple(
                {one.step.ref: Citation(one.step.ref, clip(one.text, QUOTE_LENGTH)) for one in cited}.values()
            ),
            time=own[0].step.time,
            by_model=True,
            from_tool=from_tool,
        )
        # What a contrast or a failure shows is worth more than what merely happened.
        merit = (len(cited) > len(own)) + any(line.failed for line in cited) - from_tool
        rest = [one for one in self._kept if one[1].trigger != finding.trigger and one[1].advice != finding.advice]
        self._kept = sorted([*rest, (merit, finding)], key=lambda one: -one[0])[: self._most]


def _as_new(guideline: Guideline) -> list[Lesson]:
    """None, if a part is missing or too long."""
    trigger, advice, reason = (squeeze(mask(text)) for text in (guideline.trigger, guideline.advice, guideline.reason))
    trigger = as_trigger(trigger)
    if not (0 < len(trigger) <= TRIGGER_LENGTH and 0 < len(advice) <= ADVICE_LENGTH and reason):
        return []
    return [Lesson(kind=guideline.kind, trigger=trigger, advice=advice, reason=clip(reason, ADVICE_LENGTH))]


def _as_lesson(finding: Finding) -> Lesson:
    shared = "kind", "subject", "trigger", "advice", "reason", "from_tool"
    return Lesson(**{name: getattr(finding, name) for name in shared})


def _parting(own: Sequence[StepLine], other: Sequence[StepLine]) -> list[StepLine]:
    """Of another run, where it first went its own way, and how it ended."""
    same = {line.text for line in own}
    rest = list(dropwhile(lambda line: line.text in same, other))
    while len(rest) > 1 and sum(len(line.shown) for line in rest) > CONTRAST_LENGTH:
        del rest[len(rest) // 2]
    return rest
