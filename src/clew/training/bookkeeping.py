"""The bank edits that a run's past calls for. They use no hindsight, as the bank is part of later prompts."""

from collections.abc import Iterator

from clew.coach.model.grounding import is_borne_out
from clew.coach.model.moment import Line, Moment
from clew.coach.model.replies import EDITS, LONGEST, Call
from clew.ledger.ledger import Ledger
from clew.trace.records import Item
from clew.words import clip


def edits(moment: Moment, ledger: Ledger, bank: list[Item]) -> list[Call]:
    return [call for call in _edits(moment, ledger, bank) if is_borne_out(call, moment)][:EDITS]


def failing(line: Line) -> str:
    return f"{line.call} failed: {line.words}"


def fix_of(number: int, moment: Moment, ledger: Ledger) -> int | None:
    """The shown step at which a failed call then worked."""
    ref = moment.lines[number].step.ref
    passed = next((fix.passed for failure, fix in ledger.failures.fixed.items() if failure.ref == ref), None)
    worked = (attempt.result.ref for attempt in ledger.attempts if attempt.move.item is passed)
    return moment.numbers.get(next(worked, ""))


def mending(failed: Line, worked: Line) -> str:
    then = "It then worked" if worked.call == failed.call else f"Then {worked.call} worked"
    return clip(f"{failing(failed)} {then}", LONGEST)


def _edits(moment: Moment, ledger: Ledger, bank: list[Item]) -> Iterator[Call]:
    known = {(item.kind, ref) for item in bank for ref in item.cites}
    failures = {number: line for number, line in moment.lines.items() if line.kind == "failed" and line.words}
    for number, line in failures.items():
        if ("procedure", line.step.ref) not in known and (fix := fix_of(number, moment, ledger)):
            yield Call("procedure", (number, fix), mending(line, moment.citable[fix]))
            stale = (i for i, item in enumerate(moment.bank, 1) if item.cites == [line.step.ref])
            yield from (Call("delete", (i,)) for i in stale)
            return
    number = max(moment.lines, default=0)
    if number and moment.event == "ask" and moment.lines[number].kind == "user":
        yield Call("knowledge", (number,), f"The user asked: {moment.lines[number].words}")
    elif number in failures:
        line = failures[number]
        again = any(other.words == line.words for earlier, other in failures.items() if earlier < number)
        if not again:
            yield Call("status", (number,), f"{line.call} fails")
        elif not any(item.kind == "knowledge" and line.words in item.text for item in bank):
            yield Call("knowledge", (number,), failing(line))
