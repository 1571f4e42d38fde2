"""A run in a few cited lines: what it set out to do, what came of it, and what it learnt on the way."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, filterfalse

from msgspec import Struct

from clew.ledger.asks import read_ask
from clew.ledger.ledger import Ledger
from clew.ledger.observation import Observation
from clew.ledger.results import ALARM
from clew.ledger.rules import is_rule
from clew.ledger.speakers import attributed, evidence, evidence_in, is_from_user, voice
from clew.ledger.statements import plain_sentences, split_code, statements
from clew.store.overview import outcome
from clew.store.step import Step
from clew.store.trace import Trace
from clew.words import clip, sentences, squeeze

LINE_LENGTH = 280  # characters of the goal, the result, or any other line
PASTE_LENGTH = 200  # of those, for a text that was pasted into the task
DECISIONS, DEAD_ENDS, FILES = 5, 4, 8
REPEATS = 0.5  # share of a statement's terms that, if already listed, make it a repetition
_MARKUP = re.compile(r"</?[a-z]+[-_][a-z_-]+>")  # such as <pr_description>, which agents wrap a task in


class Cited(Struct, frozen=True):
    ref: str
    text: str


class Episode(Struct, frozen=True):
    run: str
    time: str  # of its last step
    outcome: str  # succeeded, failed, finished or open
    goal: Cited | None
    result: Cited | None  # the agent's last account of the work
    decisions: list[Cited]
    dead_ends: list[Cited]  # decisions that were taken back, and failures that were never fixed
    files: list[Cited]

    def lines(self) -> list[tuple[str, Cited]]:
        """Return each line with its label, the most important first."""
        ends = [(label, line) for label, line in (("Goal", self.goal), ("Result", self.result)) if line]
        lists = ("Decision", self.decisions), ("Dead end", self.dead_ends), ("Changed", self.files)
        return ends + [(label, line) for label, lines in lists for line in lines]

    @property
    def heading(self) -> str:
        return f"Run {self.run} ({self.time[:10]}, {self.outcome})"

    @property
    def text(self) -> str:
        return "\n".join([self.heading, *(f"{label}: {line.text} [{line.ref}]" for label, line in self.lines())])


def episode_of(trace: Trace) -> Episode:
    ledger, steps = Ledger(), [step for step in trace.order if step.ref not in trace.abandoned]
    for position, step in enumerate(steps):
        ledger.add(step, position)
    goal, revised = goal_in(steps), ledger.revisions.successor
    corrections = (ask for ask in ledger.asks if ask.kind == "correction" and (goal is None or ask.ref != goal.ref))
    chosen = [*ledger.statements["decision"], *corrections]
    failures = [
        _cite(failure.ref, f"{clip(failure.action.text, 100)} gave: {failure.text}")
        for failure in ledger.failures.open
        if failure.action and ALARM.search(failure.text)
    ]
    taken_back = _weightiest((item for item in chosen if item in revised), DEAD_ENDS // 2)
    return Episode(
        run=trace.id,
        time=steps[-1].time if steps else "",
        outcome=outcome(trace.finish is not None, trace.finish.success if trace.finish else None),
        goal=goal,
        result=result_in(steps),
        decisions=_weightiest((item for item in chosen if item not in revised), DECISIONS),
        dead_ends=taken_back + failures[len(taken_back) - DEAD_ENDS :],
        files=[_cite(ref, file) for file, ref in list(ledger.changed_files.items())[-FILES:]],
    )


def goal_in(steps: Sequence[Step]) -> Cited | None:
    """Return the first ask that sets a task, unlike "hello" or "continue"; or else the first."""
    asks = filter(is_from_user, steps)
    first = next(asks, None)
    task = next((step for step in chain([first], asks) if step and read_ask(evidence_in(step)).subject), first)
    return _cite(task.ref, _goal(task)) if task else None


def result_in(steps: Sequence[Step]) -> Cited | None:
    """Return the agent's last account of things. Its last message may only announce a call, or say goodbye."""
    for step in reversed(without_closings(steps)):
        if voice(step) == "agent":
            prose = split_code(step.text)[0]
            told = [statement.text for _, statement in statements(list(plain_sentences(prose)))]
            if told or (prose.strip() and not step.calls):
                return _cite(step.ref, " ".join(told) if step.calls else prose)
    return None


def without_closings(steps: Sequence[Step]) -> Sequence[Step]:
    """Return a run's steps without its last turns, in which the user only thanked and the agent did no more."""
    end = len(steps)
    for i, step in reversed(list(enumerate(steps))):
        if is_from_user(step) and i and read_ask(evidence_in(step)).closes:
            end = i
        elif is_from_user(step) or voice(step) == "tool" or len(step.text) > 2 * LINE_LENGTH:
            break
    return steps[:end]


def _goal(step: Step) -> str:
    """Return a task with its pastes marked. They say what it was about, so any order in them is left out."""
    return " ".join(text if speaker == "user" else _subject(text) for speaker, text in attributed(step))


def _subject(pasted: str) -> str:
    told = " ".join(filterfalse(is_rule, sentences(_MARKUP.sub(" ", pasted[: 4 * LINE_LENGTH]))))
    return f"[pasted: {clip(told, PASTE_LENGTH)}]" if told else ""


def _weightiest(items: Iterable[Observation], count: int) -> list[Cited]:
    best: list[Observation] = []
    for item in sorted(items, key=lambda item: (item.weight, item.position), reverse=True):
        if len(best) < count and all(len(item.terms & kept.terms) < REPEATS * len(item.terms) for kept in best):
            best.append(item)
    return [_cite(item.ref, item.text) for item in sorted(best, key=lambda item: item.position)]


def _cite(ref: str, text: str) -> Cited:
    return Cited(ref, clip(squeeze(_MARKUP.sub(" ", evidence(text))), LINE_LENGTH))
