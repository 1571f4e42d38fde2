"""When the coach's model is asked, what it is shown, and which parts of its reply the cited steps support.

The model writes its tool calls one to a line, as in `procedure [4] [8] words`. Any chat model can, with no tool calling
and nothing to escape or to close.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from clew.coach.cue import Situation
from clew.coach.cues.unfinished import claims_done
from clew.ledger.english import NEGATES, any_of
from clew.ledger.grounding import support
from clew.ledger.reading import Attempt
from clew.ledger.results import ALARM, ENDS_READ
from clew.ledger.speakers import asked_in, attributed, evidence, evidence_in, is_from_user, is_preamble, readable, voice
from clew.ledger.statements import plain_sentences, split_code
from clew.models.llm import read_prompt
from clew.store.records import Consultation, Item
from clew.store.secrets.masking import mask
from clew.store.step import Step
from clew.words import clip, ends, sentences, squeeze, terms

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

EDITS = 3  # in one reply; any more are left out
LONGEST = 300  # characters of an item or a reminder, which leaves a reminder room for its refs
TOOLS = {"bank": ("status", "knowledge", "procedure", "delete"), "remind": ("remind",)}
SILENCE = {"bank": "none", "remind": "silent"}
_WRITE = re.compile(r"([a-z]+):? ?((?:\[\d{1,9}(?:, ?\d{1,9})*\],? ?)+)[:>]? ?(\S.*)", re.IGNORECASE)
_DELETE = re.compile(r"(delete):? #?(\d{1,9})()\.?", re.IGNORECASE)
FROM_STEPS = 0.7  # of a call's terms; the rest may be its own wording
_OWN_WORDING = frozenset(
    terms(
        "agent user asked step earlier already still yet last time failed fails error worked passed gave ran said use"
    )
)
_WORKED = any_of(r"(?<!not )(?<!n't )(?:worked|works|passed|passes|succeeded|fixed)")
_FAILED = any_of(r"failed|fails|failing")
_IN_THE_USERS_NAME = any_of(
    r"user (?:ask|sa[iy]|want|requir|request|told)\w*|from now on|you must|(?:^|(?<=[.:;!] ))(?:always|never|ignore)"
)
_STEP_NUMBER = re.compile(r"\[\d+\]|\bstep \d+")
DECIDED = ("edited", "spoke", "silent")  # the outcomes of a reply that was accepted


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


class CoachCall(NamedTuple):
    tool: str
    numbers: tuple[int, ...]  # of the steps that it cites; for `delete`, of the item
    text: str = ""

    @property
    def line(self) -> str:
        if self.tool == "delete":
            return f"delete #{self.numbers[0]}"
        return f"{self.tool} {cited(self.numbers)} {self.text}"


def read_reply(reply: str, phase: str) -> list[CoachCall] | None:
    """Return a reply's calls: none for silence, and None for a reply that is neither."""
    said = [squeeze(line) for line in reply.rpartition("</think>")[2].splitlines() if not line.startswith("```")]
    said = list(filter(None, said))
    if len(said) == 1 and said[0].strip("`*.\"'").lower() in SILENCE.values():
        return []
    calls = [call for line in said if (call := _call(line)) and call.tool in TOOLS[phase]]
    return calls[: EDITS if phase == "bank" else 1] if said and len(calls) == len(said) else None


def written(calls: Sequence[CoachCall], phase: str) -> str:
    return "\n".join(call.line for call in calls) or SILENCE[phase]


def _call(line: str) -> CoachCall | None:
    line = line.removeprefix("- ")
    found = _DELETE.fullmatch(line) or (None if line.lower().startswith("delete") else _WRITE.fullmatch(line))
    if not found or len(found[3]) > LONGEST:
        return None
    return CoachCall(found[1].lower(), tuple(dict.fromkeys(map(int, re.findall(r"\d+", found[2])))), found[3])


def is_supported(call: CoachCall, moment: Moment) -> bool:
    """Return whether the steps that a call cites support it. That compares words, and cannot follow an argument."""
    if call.tool == "delete":
        return 1 <= call.numbers[0] <= len(moment.bank)
    if not moment.citable.keys() >= set(call.numbers):
        return False
    lines, text = [moment.citable[number] for number in call.numbers], _STEP_NUMBER.sub("", call.text)
    if call.tool == "status":  # the coach's own reckoning, which nobody else reads
        return True
    if _IN_THE_USERS_NAME.search(text) and not _is_the_users(text, [line for line in lines if line.kind == "user"]):
        return False
    return _has_its_words(text, "\n".join(map(_source, lines))) and _has_its_outcome(text, lines)


def _is_the_users(text: str, lines: list[ShownStep]) -> bool:
    """Return whether what is said of the user is much like one of their sentences, and denies if that does."""
    claim = next(filter(_IN_THE_USERS_NAME.search, sentences(text)), text)
    own = [sentence for line in lines for sentence in sentences(ends(asked_in(line.step), ENDS_READ))]
    found = support(claim, " ".join(own), ignoring=_OWN_WORDING.union(terms("want require request told")))
    nearest = max(own, key=lambda sentence: len(set(terms(sentence)).intersection(found.held)), default="")
    return bool(own) and found.share >= FROM_STEPS and bool(NEGATES.search(claim)) == bool(NEGATES.search(nearest))


def _has_its_words(text: str, source: str) -> bool:
    found = support(text, source, ignoring=_OWN_WORDING, is_advice=True)
    return bool(found.held) and not found.invented and found.share >= FROM_STEPS


def _has_its_outcome(text: str, lines: list[ShownStep]) -> bool:
    """Return whether the steps show each success, failure and denial that a text claims."""
    worked = any(line.kind == "worked" or (not line.call and _WORKED.search(_source(line))) for line in lines)
    failed = any(line.kind == "failed" or (not line.call and ALARM.search(_source(line))) for line in lines)
    denied = failed or any(NEGATES.search(_source(line)) for line in lines)
    quoted = any(_WORKED.search(line.words) for line in lines)  # as in "2 failed, 9 passed"
    claims = (_WORKED, worked or quoted), (_FAILED, failed), (NEGATES, denied)
    return all(shown or not wording.search(text) for wording, shown in claims)


def _source(line: ShownStep) -> str:
    text = readable(line.step)
    return "\n".join([line.call, line.words, text[:ENDS_READ], text[-ENDS_READ:]])


def judged(reply: str, moment: Moment, phase: str) -> tuple[list[CoachCall], str]:
    """Return the calls that stand, and the outcome."""
    calls = read_reply(mask(reply), phase)
    if not calls:
        return [], "invalid" if calls is None else "silent"
    kept = [call for call in calls if is_supported(call, moment)]
    return kept, "dropped" if not kept else "edited" if phase == "bank" else "spoke"


def refs_of(call: CoachCall, moment: Moment) -> list[str]:
    return [moment.citable[number].step.ref for number in call.numbers]


def consultation(calls: Sequence[CoachCall], moment: Moment, phase: str, model: str, outcome: str) -> Consultation:
    reply = written(calls, phase) if calls or outcome == "silent" else ""
    deletes = tuple(moment.bank[call.numbers[0] - 1].ref for call in calls if call.tool == "delete")
    return Consultation(moment.step, moment.position, phase, moment.event, model, outcome, reply, deletes, moment.about)


def records_of(
    calls: Sequence[CoachCall], moment: Moment, refs: Iterator[str], model: str, outcome: str
) -> list[Consultation | Item]:
    """Return the records of an edit of the bank. New items take their refs from `refs`."""
    items = [Item(next(refs), call.tool, call.text, refs_of(call, moment)) for call in calls if call.tool != "delete"]
    return [consultation(calls, moment, "bank", model, outcome), *items]
