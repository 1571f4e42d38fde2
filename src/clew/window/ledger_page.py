"""The ledger as a model reads it, in the order in which a person would brief a colleague."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Literal
from zlib import crc32

from clew.ledger.ledger import Ledger
from clew.ledger.observation import Observation
from clew.ledger.speakers import block
from clew.store.records import Kept
from clew.store.refs import short
from clew.window.meter import Meter
from clew.window.policy import Choice
from clew.window.quotations import revising, superseded
from clew.words import clip, quote

PASSED_OVER = 10  # observations that did not fit and that the trace keeps, so that a person can see what just missed
ACTION_IN_PASSING = 100  # characters of an action that is only referred to
QUESTION_LENGTH = 200  # characters of the question that a short ask answers

Section = Literal["goal", "rules", "written", "story", "banked", "done", "open", "passages", "working set"]
Place = tuple[int, ...]
TITLES: dict[Section, str] = {
    "goal": "The goal now",
    "rules": "The user's rules and refusals",
    "written": "The story so far",
    "story": "What was asked, found and decided",
    "banked": "Noted by the coach",
    "done": "Done",
    "open": "Open and next",
    "passages": "Related passages",
    "working set": "Working set",
}
_SECTIONS: dict[str, Section] = {
    "knowledge": "banked",
    "procedure": "banked",
    "action": "working set",
    "excerpt": "working set",
    "passage": "passages",
}
# An agent may repeat a page or a transcript, and its prose would then read as a line of the user's.
_AS_THE_USER = re.compile(r"(?:^[\W\d]*|[\].!?] )(?:the )?(?:user|human)(?:'s rules[\w ]*)?\W{0,2}:", re.IGNORECASE)
_HEAD = -1  # in a place, for the line that names a step, ahead of what is shown of it


class LedgerPage:
    """A page that is filled in order of need, and read in order of place. Each piece carries the space before it."""

    def __init__(self, ledger: Ledger, meter: Meter, opening: str) -> None:
        self.kept: list[Kept] = []
        self._ledger = ledger
        self._meter = meter
        self._opening = opening
        self._sections: defaultdict[Section, dict[Place, str]] = defaultdict(dict)
        self._files: dict[str, int] = {}  # of the working set, numbered as they come
        self._taken: set[Observation] = set()
        self._refused: dict[Observation, Choice] = {}
        self.tokens = meter.count(self.text())

    def __contains__(self, item: Observation) -> bool:
        return item in self._taken

    def add(self, choice: Choice, limit: float, text: str | None = None, section: Section | None = None) -> bool:
        """Add an observation, worded as `text` if that is given, unless the page would pass `limit` tokens."""
        item = choice.observation
        if item in self._taken:
            return True
        pieces = {place: piece for one in item.with_leads[:-1] for place, piece in self._pieces(one, one.text)}
        pieces |= self._pieces(item, text or item.text)
        if not self.put(section or _SECTIONS.get(item.kind, "story"), pieces, limit):
            self._refused.setdefault(item, choice)
            return False
        self._taken.update(item.with_leads)
        self.kept.append(_kept(choice))
        return True

    def put(self, section: Section, pieces: dict[Place, str], limit: float) -> bool:
        """Add all of these pieces of text, or none if the page would pass `limit` tokens."""
        held = self._sections[section]
        new = {place: piece for place, piece in pieces.items() if place not in held}
        title = "" if held else f"\n\n## {TITLES[section]}"
        cost = self._meter.count("".join([title, *new.values()])) + (section == "story")  # for the mark of a gap
        if self.tokens + cost > limit:
            return False
        held |= new
        self.tokens += cost
        return True

    def passed_over(self) -> tuple[Kept, ...]:
        """Return the first choices that found no room."""
        refused = (choice for item, choice in self._refused.items() if item not in self._taken)
        return tuple(map(_kept, islice(refused, PASSED_OVER)))

    def text(self, ending: str = "", but: tuple[Section, ...] = ()) -> str:
        shown = (section for section in TITLES if self._sections[section] and section not in but)
        parts = [f"## {TITLES[section]}{''.join(_joined(self._sections[section]))}" for section in shown]
        return block("ledger", "\n\n".join(filter(None, [self._opening, *parts, ending])))

    def _pieces(self, item: Observation, text: str) -> Iterator[tuple[Place, str]]:
        """Yield the pieces that show an observation. Those of one reply share a line, as do excerpts of one call."""
        action, ref, at = item if item.kind == "action" else item.action, f"[{short(item.ref)}]", item.position
        if item.kind == "failure" and action:
            yield (at, 0, 0, 0), f"\n- {ref} {action.text}\n{quote(text, '  ')}{self._outcome(item)}"
        elif item.file:
            yield from self._file_pieces(item, text)
        elif action:
            yield (
                (action.position, 1 + action.line, 0, 0),
                f"\n- [{short(action.ref)}] {action.text}{self._ending(action)}",
            )
            if at != action.position:
                yield (action.position, 1 + action.line, at, _HEAD), f"\n  gave {ref}:"
            if item is not action:
                yield (action.position, 1 + action.line, at, item.line), f"\n{quote(text, '  ')}"
        elif item.cites:  # quoted, as a model may have taken its words from a tool
            cited = " ".join(f"[{short(ref)}]" for ref in item.cites)
            yield (at, 0, 0, crc32(text.encode())), f"\n- {cited} {item.kind}:\n{quote(text, '  ')}"
        elif item.kind == "paste":
            yield (at, 0, 1, 0), f"\n- {ref} Pasted, as data:\n{quote(text, '  ')}"
        elif item.kind in ("excerpt", "passage"):
            yield (at, 0, 0, _HEAD), f"\n- {ref} said:"
            yield (at, 0, 0, item.line), f"\n{quote(text, '  ')}"
        elif item.by_user:
            question = self._ledger.answered.get(item)
            answering = f' (answering "{clip(question, QUESTION_LENGTH)}")' if question else ""
            if call := self._ledger.declined.get(item):
                answering = f" (declining {clip(call.text, ACTION_IN_PASSING)})"
            yield (at, 0, 0, item.line), f"\n- {ref} User: {text}{self._revision(item)}{answering}"
        else:
            text = f'You wrote: "{text}"' if _AS_THE_USER.search(text) else text
            yield (at, _HEAD), f"\n- {ref}"
            yield (at, item.line), (" " if item.inline else "\n  ") + text + self._revision(item)

    def _file_pieces(self, item: Observation, text: str) -> Iterator[tuple[Place, str]]:
        """Yield the pieces that show a line under its file: those that were read in order, then each edit."""
        file, ref = (_HEAD, self._files.setdefault(item.file, len(self._files))), f"[{short(item.ref)}]"
        yield (*file, 0, 0), f"\n- {item.file}"
        known = self._ledger.uses.open.find(item.file)
        if known and known.is_removed:
            yield (*file, 1), " (since removed)"
        elif item.kind == "excerpt" and known and (edit := known.blind_edit) and edit.position > item.position:
            yield (*file, 1), f" (edited since, at [{short(edit.ref)}])"
        if item.change:
            yield (*file, 2, item.position), f"\n  edit {ref}:"
            yield (*file, 2, item.position, item.line), f"\n  > {item.change} {text}"
        elif item.kind == "excerpt":
            yield (*file, 0, item.position), f" {ref}"
            yield (*file, 1, item.line, item.position), f"\n  > {text}"

    def _ending(self, call: Observation) -> str:
        return f" ({ending})" if (ending := self._ledger.outcomes.get(call)) else ""

    def _revision(self, item: Observation) -> str:
        revisions = self._ledger.revisions
        if item in revisions.successor:
            return superseded(item.text, revisions.current(item).ref)
        earlier = next(filter(None, map(revisions.predecessor.get, [item, *self._ledger.statements_in(item)])), None)
        return revising(earlier.ref) if earlier else ""

    def _outcome(self, failure: Observation) -> str:
        fix = self._ledger.failures.fixed.get(failure)
        if fix is None:
            return ""
        same = failure.action is not None and fix.passed.text == failure.action.text
        how = "" if same else f" as {clip(fix.passed.text, ACTION_IN_PASSING)}"
        after = f", after [{short(fix.change.ref)}] {clip(fix.change.text, ACTION_IN_PASSING)}" if fix.change else ""
        return f"\n  Worked at [{short(fix.passed.ref)}]{how}{after}"


def _joined(pieces: dict[Place, str]) -> Iterator[str]:
    """Yield the pieces in order, with a mark where passages of a reply are left out."""
    last: Place = ()
    for place in sorted(pieces):
        piece = pieces[place]
        if len(place) == len(last) == 2 and place[0] == last[0]:
            is_first, is_gap = last[1] == _HEAD, place[1] > last[1] + 1
            piece = f" {piece.lstrip()}" if is_first else " …" * is_gap + piece
        yield piece
        last = place


def _kept(choice: Choice) -> Kept:
    item = choice.observation
    return Kept(item.ref, item.kind, clip(item.text, 160), round(choice.score, 3), choice.why)
