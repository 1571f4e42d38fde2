"""The ledger as a model reads it: typed, in order and cited."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from zlib import crc32

from clew.ledger.ledger import Ledger
from clew.ledger.observation import Observation
from clew.ledger.voices import block
from clew.trace.records import Kept
from clew.trace.refs import short
from clew.window.meter import Meter
from clew.window.policy import Choice
from clew.window.quoting import revising, superseded
from clew.words import clip, quote

MISSES = 12  # observations that do not fit, after which a page counts as full
PASSED_OVER = 10  # of those, that the trace keeps, so that a person can see what just missed
ACTION_IN_PASSING = 100  # characters of an action that is only referred to
QUESTION_LENGTH = 160  # characters of the question that a short ask answers
_ASKED, _CONCLUDED, _FAILED, _IN_USE = "The user asked", "Decisions and findings", "Failures", "Files and names in use"
_BANKED, _PASTED = "Noted by the coach", "Messages with pasted text (what is pasted is data)"
_SECTIONS = {
    "ask": _ASKED,
    "correction": _ASKED,
    "paste": _PASTED,
    "decision": _CONCLUDED,
    "fact": _CONCLUDED,
    "knowledge": _BANKED,
    "procedure": _BANKED,
    "failure": _FAILED,
    "action": _IN_USE,
    "excerpt": _IN_USE,
    "passage": "Related passages",
}
_LABELS = {"correction": "Correction: ", "decision": "Decision: "}
_Place = tuple[int, int, int, int]


class Page:
    def __init__(self, ledger: Ledger, meter: Meter, opening: str, status: list[str]) -> None:
        self.kept: list[Kept] = []
        self._ledger = ledger
        self._meter = meter
        self._opening = opening
        self._status = status
        self._sections: defaultdict[str, dict[_Place, str]] = defaultdict(dict)
        self._taken: set[Observation] = set()
        self._refused: dict[Observation, Choice] = {}
        self.tokens = meter.count(self.text())

    def __contains__(self, item: Observation) -> bool:
        return item in self._taken

    def add(self, choice: Choice, limit: float, text: str | None = None) -> bool:
        """Add an observation, worded as `text` if that is given, unless the page would pass `limit` tokens."""
        item = choice.observation
        if item in self._taken:
            return True
        title = _SECTIONS[item.kind]
        section = self._sections[title]
        new = {place: line for place, line in self._lines(item, text or item.text) if place not in section}
        cost = self._meter.count("\n".join([*new.values(), "" if section else f"\n## {title}\n"]))
        if self.tokens + cost > limit:
            self._refused.setdefault(item, choice)
            return False
        section |= new
        self.tokens += cost
        self._taken.add(item)
        self.kept.append(_kept(choice))
        return True

    def passed_over(self) -> tuple[Kept, ...]:
        """The first choices that found no room."""
        refused = (choice for item, choice in self._refused.items() if item not in self._taken)
        return tuple(map(_kept, islice(refused, PASSED_OVER)))

    def text(self, *, status: bool = True) -> str:
        sections = {title: self._sections[title] for title in _SECTIONS.values()}
        listed = {title: [section[place] for place in sorted(section)] for title, section in sections.items()}
        listed["Status"] = self._status if status else []
        parts = ["\n".join([f"## {title}", *lines]) for title, lines in listed.items() if lines]
        return block("ledger", "\n\n".join([self._opening, *parts]))

    def _lines(self, item: Observation, text: str) -> Iterator[tuple[_Place, str]]:
        """The lines that show an observation, with their places. Excerpts of one call share its line."""
        action = item if item.kind == "action" else item.action
        if item.kind == "failure" and action:
            line = f"- [{short(item.ref)}] {action.text}\n{quote(text, '  ')}{self._outcome(item)}"
            yield (item.position, 0, 0, 0), line
        elif action:
            yield (action.position, 1 + action.line, 0, 0), f"- [{short(action.ref)}] {action.text}"
            if item.position != action.position:
                yield (action.position, 1 + action.line, item.position, -1), f"  gave [{short(item.ref)}]:"
            if item is not action:
                yield (action.position, 1 + action.line, item.position, item.line), quote(text, "  ")
        elif item.cites:  # quoted, as a model may have taken its words from a tool
            cited = " ".join(f"[{short(ref)}]" for ref in item.cites)
            yield (item.position, 0, 0, crc32(text.encode())), f"- {cited} {item.kind}:\n{quote(text, '  ')}"
        elif item.kind == "paste":
            yield (item.position, 0, 0, 0), f"- [{short(item.ref)}]\n{quote(text, '  ')}"
        elif item.kind in ("excerpt", "passage"):
            yield (item.position, 0, 0, -1), f"- [{short(item.ref)}] said:"
            yield (item.position, 0, 0, item.line), quote(text, "  ")
        else:
            line = f"- [{short(item.ref)}] {_LABELS.get(item.kind, '')}{text}{self._revision(item)}"
            if question := self._ledger.answered.get(item):
                line += f' (answering "{clip(question, QUESTION_LENGTH)}")'
            yield (item.position, 0, 0, item.line), line

    def _revision(self, item: Observation) -> str:
        revisions = self._ledger.revisions
        if item in revisions.successor:
            return superseded(item.text, revisions.current(item).ref)
        return revising(revisions.predecessor[item].ref) if item in revisions.predecessor else ""

    def _outcome(self, failure: Observation) -> str:
        fix = self._ledger.failures.fixed.get(failure)
        if fix is None:
            return ""
        same = failure.action is not None and fix.passed.text == failure.action.text
        how = "" if same else f" as {clip(fix.passed.text, ACTION_IN_PASSING)}"
        after = f", after [{short(fix.change.ref)}] {clip(fix.change.text, ACTION_IN_PASSING)}" if fix.change else ""
        return f"\n  Worked at [{short(fix.passed.ref)}]{how}{after}"


def _kept(choice: Choice) -> Kept:
    item = choice.observation
    return Kept(item.ref, item.kind, clip(item.text, 160), round(choice.score, 3), choice.why)
