"""When the coach's model is asked, and what it is shown."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from clew.coach.cue import Situation
from clew.coach.cues.unfinished import claims_done
from clew.ledger.reading import Attempt
from clew.ledger.speakers import attributed, evidence, evidence_in, is_from_user, is_preamble, voice
from clew.ledger.statements import plain_sentences, split_code
from clew.models.llm import read_prompt
from clew.store.records import Item
from clew.store.step import Step
from clew.words import clip, squeeze, terms

QUIET = 30  # steps, or about fifteen actions, after which the model takes a look anyway
CLAIM_LENGTH = 240  # characters at the end of the agent's words, where it says that it is done
# Together these keep a prompt to about 500 tokens, which a small model on a CPU reads in a few seconds.
RECENT, OLD_FAILURES, LATER_ASKS, ITEMS_SHOWN = 3, 2, 2, 3
TASK_LENGTH, WORDS_LENGTH, CALL_LENGTH, ERROR_LENGTH, OUTPUT_LENGTH = 240, 160, 70, 100, 50  # characters
STEP_READ = 2000  # characters of a step
_MARKUP = re.compile(r"<returncode>-?\d+</returncode>|</?(?:[a-z]+[-_][a-z_-]+|output|warning)>|([=*_-])\1{3,}")
_FIGURE = re.compile(r"0x[0-9a-f]+|\d+")
Question = Literal["bank", "remind", "always"]
_TEXTS = {name: read_prompt(__package__, name) for name in ("role", "bank", "remind", "always")}
ROLE = _TEXTS["role"]
_EVENTS = {
    "failure": "A call has failed.",
    "ask": "The user has asked something new.",
    "done": "The agent says that it is done.",
    "cut": "Older steps have left the agent's view.",
}


def event_after(situation: Situation, since: int) -> str | None:
    """Return what has happened in the steps from position `since` on, the most pressing first."""
    trace = situation.trace
    order = trace.order
    new = [step for step in order[max(since, len(order) - QUIET) :] if step.ref not in trace.abandoned]
    if not new or not situation.reply:  # so far it has only the task to go by
        return None
    refs = {step.ref for step in new}
    if any(attempt.outcome.reason and attempt.result.ref in refs for attempt in situation.ledger.attempts):
        return "failure"
    if is_from_user(new[-1]):
        return "ask"
    last = next((step for step in reversed(new) if step.role == "assistant"), None)
    claim_seen = trace.consulted is not None and trace.consulted.about and trace.consulted.position == since
    if last and claim_in(evidence(last.text)) and not (claim_seen and last is new[0]):
        return "done"
    # A cut is made after the coach's turn, so it is heard of at the next request.
    if trace.cut and any(step.ref == trace.cut.step for step in order[max(since - 1, len(order) - QUIET, 0) : -1]):
        return "cut"
    return "quiet" if len(order) - since >= QUIET else None


def claim_in(words: str) -> str:
    """Return the end of the agent's words, if it says there that it is done."""
    end = split_code(words)[0].strip()[-CLAIM_LENGTH:]
    return end if claims_done(list(plain_sentences(end))) else ""


class ShownStep(NamedTuple):
    step: Step
    kind: Literal["user", "agent", "failed", "worked"]
    words: str
    call: str = ""


@dataclass(frozen=True)
class Moment:
    event: str
    step: str  # the newest
    position: int  # how many steps there were
    lines: Mapping[int, ShownStep]  # by the step's place in the run, from 1; a small model copies a number best
    bank: Sequence[Item]
    numbers: Mapping[str, int]  # of the steps that the lines and the bank cite
    citable: Mapping[int, ShownStep]  # the same steps
    about: str = ""  # what the agent is about to say
    user: str = ""  # whose run it is


def moment_of(situation: Situation, event: str, bank: Sequence[Item], about: str = "") -> Moment:
    trace, attempts = situation.trace, list(situation.ledger.attempts)
    steps = [*_asks(situation), *_old_failures(situation, attempts), *(one.result for one in attempts[-RECENT:])]
    steps += [situation.reply] if situation.reply and _prose(situation.reply) else []
    items = _bearing(bank, " ".join(f"{one.action.description} {one.outcome.reason}" for one in attempts[-RECENT:]))
    shown = {step.ref for step in steps}
    wanted, by_result = shown.union(*(item.cites for item in items)), {one.result.ref: one for one in attempts}
    found = [(number, step) for number, step in enumerate(trace.order, 1) if step.ref in wanted and not step.forgotten]
    citable = {number: _line(step, by_result.get(step.ref)) for number, step in found}
    lines = {number: line for number, line in citable.items() if line.step.ref in shown}
    numbers = {step.ref: number for number, step in found}
    user = situation.scope.user
    return Moment(event, trace.path[-1].ref, len(trace.order), lines, items, numbers, citable, about, user)


def error_of(reason: str) -> str:
    """Return what is equal for two failures that differ only in their figures."""
    return _FIGURE.sub("0", _plain(reason))[:ERROR_LENGTH]


def _line(step: Step, attempt: Attempt | None) -> ShownStep:
    if attempt:
        call, outcome = clip(attempt.action.description, CALL_LENGTH), attempt.outcome
        if outcome.failed or outcome.reason:
            return ShownStep(step, "failed", clip(_plain(outcome.reason), ERROR_LENGTH), call)
        return ShownStep(step, "worked", clip(_plain(attempt.output[:STEP_READ]), OUTPUT_LENGTH), call)
    if voice(step) == "user":
        task = " ".join(text if speaker == "user" else f"[pasted: {text}]" for speaker, text in attributed(step))
        return ShownStep(step, "user", clip(_plain(task[:STEP_READ]), TASK_LENGTH))
    words = _prose(step) if voice(step) == "agent" else ""  # else a result too old for the ledger, which the bank cites
    return ShownStep(step, "agent", words if len(words) <= WORDS_LENGTH else f"…{words[-WORDS_LENGTH:]}")


def _asks(situation: Situation) -> list[Step]:
    """Return the task, the latest standing ask, and the latest ask."""
    asks = list(filter(is_from_user, situation.steps))
    rules = [situation.trace.steps[rule.ref] for rule in situation.ledger.rules][-LATER_ASKS:]
    return [*asks[:1], *(rule for rule in rules if rule.role == "user" and not is_preamble(rule.text)), *asks[-1:]]


def _old_failures(situation: Situation, attempts: Sequence[Attempt]) -> Iterator[Step]:
    """Yield the failures like a recent one, and then the latest; each with the call that then worked, if one did."""
    recent = {error_of(one.outcome.reason) for one in attempts[-RECENT:] if one.outcome.reason}
    latest = {error_of(one.outcome.reason): one for one in attempts[:-RECENT] if one.outcome.reason}
    ranked = sorted(latest.items(), key=lambda pair: (pair[0] in recent, pair[1].position))
    fixes = {failure.ref: fix.result for failure, fix in situation.ledger.failures.fixed.items()}
    for _, failed in ranked[-OLD_FAILURES:]:
        yield failed.result
        yield from (one.result for one in attempts if one.result.ref == fixes.get(failed.result.ref))


def _bearing(bank: Iterable[Item], recent: str) -> list[Item]:
    """Return the status, and the items that share most with the recent steps; of equals, the latest."""
    focus, items = set(terms(recent)), list(bank)
    ranked = sorted(items, key=lambda item: (item.kind == "status", len(focus.intersection(terms(item.text)))))
    return [item for item in items if item in ranked[-ITEMS_SHOWN - 1 :]]


def _prose(step: Step) -> str:
    return _plain(split_code(evidence_in(step))[0][-STEP_READ:])


def _plain(text: str) -> str:
    return squeeze(_MARKUP.sub(" ", text))


def prompt(moment: Moment, question: Question) -> str:
    """Return a moment in words. The question comes last, so that a server reads the rest once for both phases."""
    steps = [f"[{number}] {_shown(line)}" for number, line in moment.lines.items()]
    steps += [f"The agent is about to say > {squeeze(moment.about)[-WORDS_LENGTH:]}"] if moment.about else []
    bank = [
        f"#{number} {item.kind} {cited(moment.numbers[ref] for ref in item.cites)} > {clip(item.text, WORDS_LENGTH)}"
        for number, item in enumerate(moment.bank, 1)
    ]
    parts = [["Steps:", *steps], ["Bank:", *bank] if bank else [], [_EVENTS.get(moment.event, ""), _TEXTS[question]]]
    # Local servers take `<|im_end|>` and its like for the end of a turn, wherever it stands.
    return "\n\n".join("\n".join(part).strip() for part in parts if part).replace("<|", "‹|")


def cited(numbers: Iterable[int]) -> str:
    return " ".join(f"[{number}]" for number in numbers)


def _shown(line: ShownStep) -> str:
    if line.call:
        return f"{line.kind} > {line.call}" + (f"\n  gave > {line.words}" if line.words else "")
    return f"{line.kind} > {line.words}"
