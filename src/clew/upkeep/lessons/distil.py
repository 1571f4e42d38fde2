"""Guidelines that a language model draws from runs, held to the steps that they cite.

It reads each run a piece at a time, beside a run of the same task that ended otherwise.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile
from textwrap import wrap
from typing import Literal, NamedTuple

from clew.coach.cues.lessons import remedies, verdict_on
from clew.coach.fixes import Course
from clew.errors import BadOutput
from clew.ledger.grounding import exact_parts, support
from clew.ledger.reading import Attempt, Reading, read_steps
from clew.ledger.speakers import PASTED, Speaker, attributed, is_preamble, spoken_in
from clew.ledger.statements import split_code
from clew.library.edits import QUOTE_LENGTH
from clew.library.entry import Citation
from clew.library.lessons import Lesson, as_trigger, fitting
from clew.models.llm import Llm, read_prompt
from clew.store.secrets.masking import mask
from clew.store.step import PROMPT_ROLES, Step
from clew.store.store import Store
from clew.upkeep.lessons.findings import Finding, RunFindings, make_subject, own_steps
from clew.words import clip, phrases, quote, squeeze, terms

PIECE_LENGTH = 4500  # characters; with the prompt, another run, known lessons and a reply, that fits 4,096 tokens
SAID_LENGTH = 1200  # of a line of the user's or the agent's; a longer message takes several
RESULT_LENGTH = 300  # of a tool's output, whose error is never left out
LEAST_LENGTH = 60  # to which a step is shortened, where many mistakes wait for one fix
TASK_LENGTH, CONTRAST_LENGTH = 400, 1500
TRIGGER_LENGTH, ADVICE_LENGTH = 160, 400  # a longer guideline retells the run
CHANGES_KEPT = 3  # of those between a failure and the same call working, the latest
FROM_FAILURE, FROM_OTHERS = 3, 2  # guidelines, the most; ALTK-Evolve's limits
KNOWN_SHOWN, KNOWN_LENGTH, KNOWN_FLOOR = 4, 200, 0.15
GROUNDED, FEWEST_TERMS = 0.4, 2  # of the advice's terms, that the steps must hold; it is more general than they are
FROM_TOOL = 1 / 3  # of the advice's terms, that mark it as a tool's if no one else said them
REPLY_TOKENS = 1500
PIECE_SECONDS = 300  # a small model on a CPU writes a few tokens a second
_SPEAKERS = {"user": "The user", "pasted": PASTED.capitalize(), "agent": "The agent", "tool": "A tool"}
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


class _StepLine(NamedTuple):
    number: int
    step: Step
    voice: Speaker
    text: str
    failed: bool

    @property
    def shown(self) -> str:
        return f"[{self.number}] {_SPEAKERS[self.voice]}{' (failed)' * self.failed}:\n{quote(self.text)}"


def distil(
    llm: Llm, store: Store, due: Sequence[str], runs: Mapping[str, RunFindings], known: Sequence[Lesson]
) -> Iterator[tuple[str, list[Finding]]]:
    """Yield each run that is due with its findings. It raises as `llm` does, but passes over an unusable reply."""
    latest = {(one.task, one.success): one.run for one in sorted(runs.values(), key=lambda one: (one.time, one.run))}
    known = list(known)
    for run in map(runs.__getitem__, due):
        steps, other = own_steps(store, run.run), run.success is not None and latest.get((run.task, not run.success))
        has_reply = any(step.role == "assistant" for step in steps)
        findings = (
            _Distiller(run, steps, own_steps(store, other) if other else []).read(llm, known) if has_reply else []
        )
        subjects = {lesson.subject for lesson in known}
        known += [_as_lesson(finding) for finding in findings if finding.subject not in subjects]
        yield run.run, findings


class _Distiller:
    def __init__(self, run: RunFindings, steps: Sequence[Step], others: Sequence[Step]) -> None:
        readings = list(read_steps(steps))
        self._run, self._steps, self._lines = run, [*steps, *others], _lines(readings, 1)
        self._attempts = [reading.attempt for reading in readings if reading.attempt]
        # Of the other run, it is shown where that first went its own way, and how it ended.
        same = {line.text for line in self._lines}
        parting = dropwhile(lambda line: line.text in same, _lines(list(read_steps(others)), len(steps) + 1))
        self._contrast = _without_middle(list(parting), CONTRAST_LENGTH)
        self._most = FROM_FAILURE if run.success is False else FROM_OTHERS
        self._kept: list[tuple[int, Finding]] = []  # each with its merit, the best first

    def read(self, llm: Llm, known: Sequence[Lesson]) -> list[Finding]:
        pieces = _pieces(self._lines, self._attempts)
        for number, piece in enumerate(pieces, 1):
            near = fitting(_text(piece), known, KNOWN_FLOOR)[:KNOWN_SHOWN]
            asked = (
                read_prompt(__package__, "distiller"),
                self._question(piece, f"part {number} of {len(pieces)}", near),
            )
            try:
                reply = llm.complete("distil", *asked, Guidelines, seconds=PIECE_SECONDS, max_tokens=REPLY_TOKENS)
            except BadOutput as error:
                logger.warning("part %d of run %s gave no guidelines: %s", number, self._run.run, error)
                continue
            for guideline in reply.guidelines:
                self._weigh(guideline, piece, near)
        return [finding for _, finding in self._kept]

    def _question(self, piece: list[_StepLine], part: str, near: list[Lesson]) -> str:
        success, task = self._run.success, next((line for line in self._lines if line.voice == "user"), None)
        earlier = [f"- {_as_lesson(finding).told}" for _, finding in self._kept]
        contrast = [line.shown for line in self._contrast]
        sections = {
            "Known lessons": [f"{n}. {clip(squeeze(one.told), KNOWN_LENGTH)}" for n, one in enumerate(near, 1)],
            "The task": [quote(clip(task.text, TASK_LENGTH))] if task and task not in piece else [],
            "Your guidelines from earlier parts. To correct one, give its trigger again": earlier,
            f"The run, which {_ENDED[success]} ({part})": [line.shown for line in piece],
            f"Another run of this task, which {_ENDED[not success]}. Say what made the difference": contrast,
        }
        shown = ("\n".join([f"## {name}", *lines]) for name, lines in sections.items() if lines)
        return "\n\n".join([*shown, f"Give at most {self._most} guidelines."])

    def _weigh(self, guideline: Guideline, piece: list[_StepLine], near: list[Lesson]) -> None:
        own = [line for line in piece if line.number in guideline.steps]
        cited = own + [line for line in self._contrast if line.number in guideline.steps]
        # A small model names a known lesson at random, so the steps must support that one too.
        offered = [lesson for n, lesson in enumerate(near, 1) if n == guideline.known]
        trigger, advice, reason = (
            squeeze(mask(text)) for text in (guideline.trigger, guideline.advice, guideline.reason)
        )
        if 0 < len(trigger := as_trigger(trigger)) <= TRIGGER_LENGTH and 0 < len(advice) <= ADVICE_LENGTH and reason:
            offered.append(
                Lesson(kind=guideline.kind, trigger=trigger, advice=advice, reason=clip(reason, ADVICE_LENGTH))
            )
        if not own or not (lesson := next((one for one in offered if self._is_supported(one.advice, cited)), None)):
            return
        sources = {line.step.ref: Citation(line.step.ref, clip(line.text, QUOTE_LENGTH)) for line in cited}
        finding = Finding(
            kind=lesson.kind,
            subject=lesson.subject or make_subject("guideline", lesson.wording),
            trigger=lesson.trigger,
            advice=lesson.advice,
            reason=lesson.reason,
            run=self._run.run,
            sources=tuple(sources.values()),
            time=own[0].step.time,
            by_model=True,
            from_tool=lesson.from_tool or self._is_from_tool(lesson, cited),
        )
        # What a contrast or a failure shows is worth more than what merely happened.
        merit = (len(cited) > len(own)) + any(line.failed for line in cited) - finding.from_tool
        rest = [one for one in self._kept if one[1].trigger != finding.trigger and one[1].advice != finding.advice]
        self._kept = sorted([*rest, (merit, finding)], key=lambda one: -one[0])[: self._most]

    def _is_supported(self, advice: str, cited: Sequence[_StepLine]) -> bool:
        found = support(advice, _text(cited), is_advice=True)
        if found.invented or found.share < GROUNDED or len(found.held) < FEWEST_TERMS:
            return False
        return all(verdict_on([remedy], self._attempts) != "misfired" for remedy in remedies(advice))

    def _is_from_tool(self, lesson: Lesson, cited: Sequence[_StepLine]) -> bool:
        """Return whether only a tool or a paste gave its substance, or said it before the agent repeated it."""
        said, exact = set(terms(lesson.advice)), terms(" ".join(exact_parts(lesson.advice, is_advice=True)))
        spoken = [line for line in cited if line.voice in ("user", "agent")]
        unspoken = said.intersection(terms(_text(cited))).difference(terms(_text(spoken)))
        if unspoken.intersection(exact) or len(unspoken) >= FROM_TOOL * len(said):
            return True
        errors = phrases(terms(_text([line for line in cited if line.failed])))  # which a trigger may well quote
        commands = {tuple(held) for span in re.findall(r"`([^`]+)`", lesson.advice) if len(held := terms(span)) > 1}
        wanted = {*phrases(terms(lesson.advice)), *set(phrases(terms(lesson.trigger))).difference(errors), *commands}
        for is_foreign, words in chain.from_iterable(map(spoken_in, self._steps)):
            text = f" {' '.join(terms(words))} "
            if (met := {phrase for phrase in wanted if f" {' '.join(phrase)} " in text}) and is_foreign:
                return True
            wanted -= met
        return False


def _as_lesson(finding: Finding) -> Lesson:
    shared = "kind", "subject", "trigger", "advice", "reason", "from_tool"
    return Lesson(**{name: getattr(finding, name) for name in shared})


def _lines(readings: Sequence[Reading], first: int) -> list[_StepLine]:
    lines = []
    for step, position, _, _, made, attempt in readings:
        error = attempt.outcome.reason if attempt else ""
        for speaker, text in attributed(step) if step.role not in PROMPT_ROLES and not step.forgotten else ():
            if speaker == "tool":
                text = clip(error or squeeze(text[: 10 * RESULT_LENGTH]), RESULT_LENGTH) or "(no output)"
            elif made:
                calls = (f"`{action.description}`" for action, _ in made)
                text = " ".join([clip(split_code(text)[0], SAID_LENGTH // 2), *calls])
            elif is_preamble(step.text):
                continue
            parts = wrap(squeeze(text), SAID_LENGTH, break_on_hyphens=False)
            lines += [_StepLine(first + position, step, speaker, part, bool(error)) for part in parts]
    return lines


def _pieces(lines: Sequence[_StepLine], attempts: Sequence[Attempt]) -> list[list[_StepLine]]:
    """Split the lines into pieces, each line once. A mistake is held back until the piece that has its fix."""
    numbers, held = {line.step.ref: line.number for line in lines}, dict[int, int]()
    for early, late in _read_together(lines, attempts):
        if early in numbers and late in numbers:
            held[numbers[early]] = max(held.get(numbers[early], 0), numbers[late])
    groups: defaultdict[tuple[int, int], list[_StepLine]] = defaultdict(list)
    for at, line in enumerate(lines):
        until = line.number
        while held.get(until, until) > until:
            until = held[until]
        continues = at > 0 and lines[at - 1].number == line.number  # the rest of a long message may go on overleaf
        groups[(line.number, at) if continues else (until, 0)].append(line)
    packed: list[list[_StepLine]] = []
    for _, group in sorted(groups.items()):
        if not packed or _length([*packed[-1], *group]) > PIECE_LENGTH:
            packed.append([])
        most = SAID_LENGTH
        while _length(group) > PIECE_LENGTH and most > LEAST_LENGTH:
            most = most * 3 // 4
            group = [line._replace(text=clip(line.text, most)) for line in group]
        packed[-1] += _without_middle(group, PIECE_LENGTH)  # the first mistake and the fix say the most
    return [sorted(piece, key=lambda line: line.number) for piece in packed]


def _read_together(lines: Sequence[_StepLine], attempts: Sequence[Attempt]) -> Iterator[tuple[str, str]]:
    """Yield the refs of a step and of a later one that it must be read with."""
    for before, line, after in zip(lines, lines[1:], lines[2:], strict=False):
        if (before.voice, line.voice, after.voice) == ("agent", "user", "agent"):  # it may be a correction
            yield before.step.ref, line.step.ref
    course = Course()
    for at, attempt in enumerate(attempts):
        yield attempt.ref, attempt.result.ref
        yield from ((slip.ref, slip.fix.ref) for slip in course.take(attempt).fixed if slip.fix)
        if attempt.outcome.reason and (later := [one for one in attempts[at + 1 :] if one.outcome.worked]):
            fix = next((one for one in later if one.action.purpose == attempt.action.purpose), later[0])
            changes = [one for one in later[: later.index(fix)] if one.action.changes]
            yield from ((one.result.ref, fix.result.ref) for one in [attempt, *changes[-CHANGES_KEPT:]])


def _without_middle(lines: list[_StepLine], length: int) -> list[_StepLine]:
    while len(lines) > 1 and _length(lines) > length:
        del lines[len(lines) // 2]
    return lines


def _length(lines: Sequence[_StepLine]) -> int:
    return sum(len(line.shown) + 1 for line in lines)


def _text(lines: Sequence[_StepLine]) -> str:
    return "\n".join(line.text for line in lines)
