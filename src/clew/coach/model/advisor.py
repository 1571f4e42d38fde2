"""The cue that asks a model. Unlike the others, it records its own decisions, as most of them are to say nothing."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from clew.coach.cue import REMINDER_LENGTH, Advice, Intent, Situation
from clew.coach.model.consultant import Consultant
from clew.coach.model.editing import consultation, refs_of
from clew.coach.model.events import claim_in, event_after
from clew.coach.model.moment import Moment, moment_of
from clew.coach.model.replies import Call
from clew.coach.model.upkeep import Upkeep
from clew.trace.bank import standing
from clew.trace.records import Item, Reminder
from clew.words import quote


class Advisor:
    name = "model"

    def __init__(self, consultant: Consultant, upkeep: Upkeep, variants: frozenset[str]) -> None:
        self._consultant = consultant
        self._upkeep = upkeep
        self._variants = variants
        self._claim: tuple[int, str, Advice | None] = 0, "", None  # the latest that was checked, and what came of it

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        claim, position = claim_in(intent.words), len(situation.trace.order)
        if not claim or not situation.trace.saved:
            return None
        if self._claim[:2] != (position, claim):
            self._claim = position, claim, self._advise(situation, "done", claim)
        return self._claim[2]

    def after(self, situation: Situation) -> Iterable[Advice]:
        trace = situation.trace
        since = trace.consulted.position if trace.consulted else 0
        event = event_after(situation, since)
        if event is None and "every-step" in self._variants and since < len(trace.order):
            event = "step"
        advice = self._advise(situation, event) if event and trace.saved else None
        return [advice] if advice else []

    def judge(self, situation: Situation, reminder: Reminder) -> None:
        """Free words foretell nothing that a later step could be held against."""

    def _advise(self, situation: Situation, event: str, about: str = "") -> Advice | None:
        trace, variants = situation.trace, self._variants
        bank = [] if "no-bank" in variants else standing(trace.bank, trace.steps, trace.abandoned)
        moment, calls = moment_of(situation, event, bank, about), list[Call]()
        if "whole-bank" in variants:
            advice = _whole(bank)
            outcome = "spoke" if advice else "silent"
        else:
            forced = "always-remind" in variants
            calls, outcome = self._consultant.consult(moment, "always" if forced else "remind")
            advice = _advice(calls[0], moment, forced) if calls else None
        record = consultation(calls, moment, "remind", self._consultant.name, outcome)
        trace.append(replace(record, variants=tuple(sorted(variants - {"every-step"}))))
        if "no-bank" not in variants:  # only now, or a server with one slot would keep the reminder waiting
            self._upkeep.add(trace, moment)
        return advice


def _advice(call: Call, moment: Moment, forced: bool) -> Advice:
    """Quoted, as the model may have taken its words from a tool."""
    refs = refs_of(call, moment)
    shown = refs if len(_said(refs, call.text)) <= REMINDER_LENGTH else refs[:1]
    return Advice(" ".join(sorted(refs)), _said(shown, call.text), refs, forced=forced)


def _whole(bank: Sequence[Item]) -> Advice | None:
    items = [item for item in bank if item.kind != "status"]
    text = "\n".join(_said(item.cites, item.text) for item in items)
    return Advice("the bank", text, [ref for item in items for ref in item.cites], forced=True) if items else None


def _said(refs: Sequence[str], text: str) -> str:
    return f"The coach recalls, from {' '.join(f'[{ref}]' for ref in refs)}:\n{quote(text)}"
