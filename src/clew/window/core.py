"""The part of a ledger that no policy can leave out: the user's asks, and the status."""

from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, islice

from clew.ledger.ledger import Ledger
from clew.ledger.observation import Observation
from clew.ledger.prose import is_rule
from clew.trace.refs import short
from clew.window.page import MISSES, Page
from clew.window.policy import Choice
from clew.words import clip, sentences

ASKS_SHARE = 0.55  # of the ledger; a chat is all asks, and must leave room for what was answered
ASK_LENGTH = 420  # characters of an earlier ask: most are shorter
LATEST_ASK_SHARE = 0.3  # of the ledger: the ask being worked on is worth showing at length
STILL_FAILING = 24  # steps; a failure left alone for longer was probably worked around
FILES_LISTED = 6
DEEDS_LISTED, DEED_LENGTH = 4, 120  # the latest, and the characters of each; a status must stay small
STATUS_LENGTH = 330  # characters of file names


def status(ledger: Ledger, position: int) -> list[str]:
    latest = list(islice(reversed(ledger.changed_files), FILES_LISTED))
    files = [file for file, length in zip(latest, accumulate(map(len, latest)), strict=True) if length <= STATUS_LENGTH]
    more = len(ledger.changed_files) - len(files)
    lines = [f"- Files changed: {', '.join(files)}{f' and {more} more' if more else ''}"] if files else []
    for call, times in list(ledger.deeds.values())[-DEEDS_LISTED:]:
        done = "Done at" if times == 1 else f"Done {times} times, last at"
        lines.append(f"- {done} [{short(call.ref)}] {clip(call.text, DEED_LENGTH)}")
    failing = [short(one.ref) for one in ledger.failures.open if position - one.position < STILL_FAILING]
    if failing:
        lines.append(f"- Failed lately, and not seen to pass since: {', '.join(failing[-3:])}")
    return lines


def add_asks(page: Page, ledger: Ledger, is_cut: Callable[[Observation], bool], room: float) -> None:
    """The latest ask, then the standing ones, then the rest, newest first. What was pasted follows its ask."""
    limit = page.tokens + ASKS_SHARE * (room - page.tokens)
    messages = sorted([*ledger.pastes, *ledger.asks], key=lambda item: item.position)
    for latest in [item for item in reversed(messages) if ledger.asks and item.ref == ledger.asks[-1].ref]:
        for length in (int(4 * LATEST_ASK_SHARE * room), ASK_LENGTH, ASK_LENGTH // 4) if is_cut(latest) else ():
            page.add(Choice(latest, 3, "the latest ask"), limit, _gist(latest, max(length, ASK_LENGTH // 4)))
    for asks, score, why in ((ledger.rules, 2, "a standing ask"), (messages, 1, "asked by the user")):
        misses = 0
        for ask in filter(is_cut, reversed(asks)):
            misses += not page.add(Choice(ask, score, why), limit, _gist(ask, ASK_LENGTH))
            if misses == MISSES:
                break


@lru_cache(maxsize=512)
def _gist(ask: Observation, length: int) -> str:
    """A long ask's start and end, where the request usually stands, and the rules between them."""
    text = ask.text
    if len(text) <= length:
        return text
    start, end = text[: length // 2], text[-length // 5 :]
    middle = text[length // 2 : -length // 5][: 20 * length]
    rules = " ".join(filter(is_rule, sentences(middle))) if ask.by_user else ""
    between = clip(rules or middle, length - len(start) - len(end))
    return f"{start}{' … ' if rules else ''}{between} … {end}".replace("… …", "…")
