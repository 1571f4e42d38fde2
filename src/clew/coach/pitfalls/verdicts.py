"""What came of a reminder, as the actions after it show."""

from clew.coach.cue import Verdict
from clew.coach.pitfalls.course import Outcome
from clew.coach.pitfalls.fixes import bears_on
from clew.coach.pitfalls.pitfall import Pitfall
from clew.trace.records import Reminder


def verdict_on_warning(reminder: Reminder, later: list[Outcome]) -> Verdict:
    first = later[0].attempt.move.item.ref
    for attempt, _, slip, _ in (one for one in later if one.attempt.move.item.ref == first):
        if attempt.move.action.description[: len(reminder.about) - 1] in reminder.about:
            return "borne out" if slip else "misfired"
    return "heeded"


def verdict_on_note(pitfall: Pitfall, outcome: Outcome) -> Verdict | None:
    latest, fix = pitfall.slips[0], pitfall.fix
    if outcome.slip:
        return "borne out" if outcome.slip.subject == pitfall.subject else None
    if bears_on(outcome.shape, latest) and latest.culprit:
        return "heeded"
    if latest.keys and latest.keys[0] in outcome.shape.keys:
        return "misfired"
    return "heeded" if fix and any(one.program == fix.program for one in outcome.shape.commands) else None
