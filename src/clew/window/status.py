"""The lines of a ledger that tell the exact state of the work: what is done, and what is open."""

from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Literal, NamedTuple

from clew.ledger.ledger import Ledger
from clew.store.refs import short
from clew.words import clip

STILL_FAILING = 24  # steps; a failure left alone for longer was probably worked around
FILES_LENGTH = 900  # characters of file names
DEEDS_LISTED, DEED_LENGTH = 4, 120  # the latest, and the characters of each


class StatusLine(NamedTuple):
    section: Literal["rules", "done", "open"]
    order: tuple[int, int]  # within its section
    text: str  # one item of a list, perhaps of several lines


def status_lines(ledger: Ledger, position: int, in_view: set[str], room: float) -> Iterator[StatusLine]:
    """Yield the lines, the most needed first. They have about `room` tokens; one that does not fit is passed over."""
    latest = list(islice(reversed(ledger.changed_files), 100))
    files = [file for file, length in zip(latest, accumulate(map(len, latest)), strict=True) if length <= FILES_LENGTH]
    if files:
        more = len(ledger.changed_files) - len(files)
        yield StatusLine("done", (0, 0), f"- Files changed: {', '.join(files)}{f' and {more} more' if more else ''}")
    if failing := [short(one.ref) for one in ledger.failures.open if position - one.position < STILL_FAILING]:
        yield StatusLine("open", (0, 0), f"- Failed lately, and not seen to pass since: {', '.join(failing[-3:])}")
    for call, times in reversed(list(ledger.deeds.values())[-DEEDS_LISTED:]):
        done = "Done at" if times == 1 else f"Done {times} times, last at"
        yield StatusLine("done", (1, call.position), f"- {done} [{short(call.ref)}] {clip(call.text, DEED_LENGTH)}")
