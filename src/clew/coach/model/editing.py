"""From the model's reply to what is recorded of it."""

from collections.abc import Iterator, Sequence

from clew.coach.model.grounding import is_borne_out
from clew.coach.model.moment import Moment
from clew.coach.model.replies import Call, read_reply, written
from clew.trace.masking import mask
from clew.trace.records import Consultation, Item

DECIDED = ("edited", "spoke", "silent")  # the outcomes of a reply that was accepted


def judged(reply: str, moment: Moment, phase: str) -> tuple[list[Call], str]:
    """The calls that stand, and the outcome."""
    calls = read_reply(mask(reply), phase)
    if not calls:
        return [], "invalid" if calls is None else "silent"
    kept = [call for call in calls if is_borne_out(call, moment)]
    return kept, "dropped" if not kept else "edited" if phase == "bank" else "spoke"


def refs_of(call: Call, moment: Moment) -> list[str]:
    return [moment.citable[number].step.ref for number in call.numbers]


def consultation(calls: Sequence[Call], moment: Moment, phase: str, model: str, outcome: str) -> Consultation:
    reply = written(calls, phase) if calls or outcome == "silent" else ""
    deletes = tuple(moment.bank[call.numbers[0] - 1].ref for call in calls if call.tool == "delete")
    return Consultation(moment.step, moment.position, phase, moment.event, model, outcome, reply, deletes, moment.about)


def records_of(
    calls: Sequence[Call], moment: Moment, refs: Iterator[str], model: str, outcome: str
) -> list[Consultation | Item]:
    """For an edit of the bank. New items take their refs from `refs`."""
    items = [Item(next(refs), call.tool, call.text, refs_of(call, moment)) for call in calls if call.tool != "delete"]
    return [consultation(calls, moment, "bank", model, outcome), *items]
