"""Read the model's reply, and keep what the steps that it cites support.

The model writes its tool calls one to a line, as in `procedure [4] [8] words`. Any chat model can, with no tool calling
and nothing to escape or to close.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clew.coach.model.moment import Moment, ShownStep, cited
from clew.ledger.english import NEGATES, any_of
from clew.ledger.grounding import support
from clew.ledger.results import ALARM, ENDS_READ
from clew.ledger.speakers import asked_in, readable
from clew.store.records import Consultation, Item
from clew.store.secrets.masking import mask
from clew.words import ends, sentences, squeeze, terms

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
