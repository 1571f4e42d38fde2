"""A language model reads each run a piece at a time, beside a run of the same task that ended otherwise."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Literal

from clew.coach.remedies import attempts_in
from clew.errors import BadOutput
from clew.learning.accounts import Account, account_of, accounts
from clew.learning.bars import GUIDELINE
from clew.learning.distilling.grounding import is_borne_out, is_from_tool
from clew.learning.distilling.pieces import Line, lines_of, pieces
from clew.learning.finding import Finding
from clew.lessons.fitting import fitting
from clew.lessons.lesson import Lesson, as_trigger
from clew.library.entry import Source
from clew.library.provenance import QUOTE_LENGTH
from clew.llm.model import Llm
from clew.llm.prompts import read_prompt
from clew.trace.masking import mask
from clew.trace.traces import Traces
from clew.words import clip, quote, squeeze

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
class Reply:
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
            near = [fit.lesson for fit in fitting(text, self._known, KNOWN_FLOOR)[:KNOWN_SHOWN]]
            asked = read_prompt(__package__, "distiller"), self._question(piece, f"part {number} of {len(every)}", near)
            try:
                reply = self._llm.complete("distil", *asked, Reply, seconds=PIECE_SECONDS, max_tokens=REPLY_TOKENS)
            except BadOutput as error:
                logger.warning("part %d of run %s gave no guidelines: %s", number, self._account.run, error)
                continue
            for guideline in reply.guidelines:
                self._weigh(guideline, piece, near)
        return [finding for _, finding in self._kept]

    def _question(self, piece: list[Line], part: str, near: list[Lesson]) -> str:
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

    def _weigh(self, guideline: Guideline, piece: list[Line], near: list[Lesson]) -> None:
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
            sources=tuple({one.step.ref: Source(one.step.ref, clip(one.text, QUOTE_LENGTH)) for one in cited}.values()),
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


def _parting(own: Sequence[Line], other: Sequence[Line]) -> list[Line]:
    """Of another run, where it first went its own way, and how it ended."""
    same = {line.text for line in own}
    rest = list(dropwhile(lambda line: line.text in same, other))
    while len(rest) > 1 and sum(len(line.shown) for line in rest) > CONTRAST_LENGTH:
        del rest[len(rest) // 2]
    return rest
