"""A run's decision points, each with what the coach should have said, going by what came next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from clew.coach.model.editing import records_of
from clew.coach.model.events import event_after
from clew.coach.model.grounding import is_borne_out
from clew.coach.model.moment import Moment, error_of, moment_of
from clew.coach.model.replies import Call
from clew.ledger.attempts import Attempt
from clew.ledger.ledger import Ledger
from clew.trace.bank import banked
from clew.trace.records import Item
from clew.trace.store import Store
from clew.training.bookkeeping import edits, failing, fix_of, mending
from clew.training.runs import Walk

HORIZON = 5  # actions; about as long as the coach waits before it says the same again


@dataclass(frozen=True)
class Point:
    run: str
    moment: Moment
    edits: Sequence[Call]
    due: Sequence[str] = ()  # the errors that called for a reminder
    reminder: Call | None = None  # None though one was due, if the prompt does not show what it should cite


@dataclass(frozen=True)
class _Chance:
    """A point, before what came next is known."""

    point: Point
    attempts: int  # how many there had been
    reminders: dict[str, Call]  # for each error that the prompt shows
    unmended: set[str]  # the errors of failures that had not been seen to pass


def points(store: Store, run: str) -> Iterator[Point]:
    """One is due if an error that the run has met soon recurs, or if it ends in failure with one still open."""
    walk, attempts = Walk(store, run), dict[Attempt, None]()
    chances = list(_chances(walk, attempts))
    attempts |= dict.fromkeys(walk.situation().ledger.attempts)
    errors = [error_of(attempt.reason or "") for attempt in attempts]
    lost = walk.trace.finish is not None and walk.trace.finish.success is False
    for chance in chances:
        met, coming = set(errors[: chance.attempts]), errors[chance.attempts : chance.attempts + HORIZON]
        due = [error for error in coming if error and error in met]
        if lost and chance.point.moment.event == "done":
            due += [error for error in chance.reminders if error in chance.unmended]
        reminder = next((chance.reminders[error] for error in due if error in chance.reminders), None)
        yield replace(chance.point, due=due, reminder=reminder)


def _chances(walk: Walk, attempts: dict[Attempt, None]) -> Iterator[_Chance]:
    bank, since, refs = dict[str, Item](), 0, map(str, count())
    for _ in walk.requests():
        situation = walk.situation()
        ledger = situation.ledger
        attempts |= dict.fromkeys(ledger.attempts)
        if event := event_after(situation, since):
            moment = moment_of(situation, event, list(bank.values()))
            calls, since = edits(moment, ledger, list(bank.values())), moment.position
            unmended = {error_of(failure.text) for failure in ledger.failures.open}
            yield _Chance(Point(walk.trace.id, moment, calls), len(attempts), _reminders(moment, ledger), unmended)
            for record in records_of(calls, moment, refs, "", "edited"):
                bank = banked(bank, record)


def _reminders(moment: Moment, ledger: Ledger) -> dict[str, Call]:
    errors = {attempt.result.ref: error_of(attempt.reason) for attempt in ledger.attempts if attempt.reason}
    found: dict[str, Call] = {}
    for number, line in moment.lines.items():
        if error := errors.get(line.step.ref):
            if fix := fix_of(number, moment, ledger):
                found[error] = Call("remind", (number, fix), mending(line, moment.citable[fix]))
            else:
                found.setdefault(error, Call("remind", (number,), failing(line)))
    return {error: call for error, call in found.items() if is_borne_out(call, moment)}
