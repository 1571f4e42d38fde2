"""The ledger as a model reads it after a cut: the asks and the status, then a policy's choices while they fit."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import accumulate, islice
from zlib import crc32

from msgspec.structs import replace

from clew.errors import ClewError
from clew.ledger.ledger import Ledger
from clew.ledger.observation import Observation
from clew.ledger.rules import is_rule
from clew.ledger.speakers import block
from clew.store.records import Cut, Kept
from clew.store.refs import short
from clew.window.layout import InView
from clew.window.meter import Meter
from clew.window.policy import Choice, Scene
from clew.window.quotations import revising, superseded
from clew.window.recalls import nearest
from clew.window.run_state import Sources
from clew.words import clip, names, quote, sentences, terms

MISSES = 12  # observations that do not fit, after which a page counts as full
PASSED_OVER = 10  # of those, that the trace keeps, so that a person can see what just missed
ACTION_IN_PASSING = 100  # characters of an action that is only referred to
QUESTION_LENGTH = 160  # characters of the question that a short ask answers
ASKS_SHARE = 0.55  # of the ledger; a chat is all asks, and must leave room for what was answered
ASK_LENGTH = 420  # characters of an earlier ask: most are shorter
LATEST_ASK_SHARE = 0.3  # of the ledger: the ask being worked on is worth showing at length
STILL_FAILING = 24  # steps; a failure left alone for longer was probably worked around
FILES_LISTED = 6
DEEDS_LISTED, DEED_LENGTH = 4, 120  # the latest, and the characters of each; a status must stay small
STATUS_LENGTH = 330  # characters of file names
NAMES_OFFERED = 400  # the most used; a ledger has room for a few hundred at most
OLD_STATEMENTS_OFFERED = 60  # beyond the latest, those nearest to the recent steps
GIST = 300  # characters of the latest words, whose meaning is compared with the cut steps'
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


class LedgerPage:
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
        """Return the first choices that found no room."""
        refused = (choice for item, choice in self._refused.items() if item not in self._taken)
        return tuple(map(_kept, islice(refused, PASSED_OVER)))

    def text(self, *, status: bool = True) -> str:
        sections = {title: self._sections[title] for title in _SECTIONS.values()}
        listed = {title: [section[place] for place in sorted(section)] for title, section in sections.items()}
        listed["Status"] = self._status if status else []
        parts = ["\n".join([f"## {title}", *lines]) for title, lines in listed.items() if lines]
        return block("ledger", "\n\n".join([self._opening, *parts]))

    def _lines(self, item: Observation, text: str) -> Iterator[tuple[_Place, str]]:
        """Yield the lines that show an observation, with their places. Excerpts of one call share its line."""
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


def _status(ledger: Ledger, position: int) -> list[str]:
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


def _add_asks(page: LedgerPage, ledger: Ledger, is_cut: Callable[[Observation], bool], room: float) -> None:
    """Add the latest ask, then the standing ones, then the rest, newest first. What was pasted follows its ask."""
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
    """Return a long ask's start and end, where the request usually stands, and the rules between them."""
    text = ask.text
    if len(text) <= length:
        return text
    start, end = text[: length // 2], text[-length // 5 :]
    middle = text[length // 2 : -length // 5][: 20 * length]
    rules = " ".join(filter(is_rule, sentences(middle))) if ask.by_user else ""
    between = clip(rules or middle, length - len(start) - len(end))
    return f"{start}{' … ' if rules else ''}{between} … {end}".replace("… …", "…")


def compile_cut(sources: Sources, view: InView, meter: Meter, room: float) -> Cut:
    """Return the cut that leaves this in view, with a ledger of `room` tokens at most. Its sizes are left at 0."""
    trace, state, policy, recent = sources.trace, sources.state, sources.policy, view.recent_text()
    first = view.steps[view.first].ref if view.first < len(view.steps) else trace.next_ref()
    bare = Cut(trace.next_ref("cut"), view.steps[-1].ref, first, "", policy.name, 0, [], 0, 0, 0)
    if view.first == view.head:
        return bare
    ledger, position = state.ledger, state.length - 1
    oldest, newest = next(step for step in trace.order if step.ref not in view.whole), view.steps[view.first - 1]
    opening = f"Steps {short(oldest.ref)} to {short(newest.ref)} were cut to fit the window."
    page = LedgerPage(ledger, meter, f"{opening} {policy.harness.prompts.ledger}", _status(ledger, position))
    if page.tokens > room:
        return bare

    def is_cut(item: Observation) -> bool:
        return item.ref not in view.whole

    _add_asks(page, ledger, is_cut, room)
    # The status does not count: a bare file name does not show how the file was made or run.
    visible = names(f"{view.task_text()}\n{recent}\n{page.text(status=False)}")
    use = {name: weight for name, weight in ledger.uses.weights(position).items() if name not in visible}
    offered = _offer(ledger, use, recent, is_cut)
    characters = int((room - page.tokens) * len(page.text()) / meter.count(page.text()))
    near, rarity = _nearest(sources, view), cache(state.index.rarity)
    scene = Scene(view.task_text(), recent, offered, position, characters, use, rarity, near, policy.harness.settings)
    misses = 0
    for choice in policy.rank(scene):
        if not isinstance(choice, Choice):
            raise ClewError(f"{policy.name}.rank must give Choice objects, not {type(choice).__name__}")
        misses = 0 if page.add(choice, room) else misses + 1
        if misses == MISSES:
            break
    left_out = sum(item not in page for item in [*filter(is_cut, ledger.asks), *offered])
    return replace(bare, ledger=page.text(), kept=page.kept, left_out=left_out, passed_over=page.passed_over())


def _nearest(sources: Sources, view: InView) -> list[tuple[Observation, float]]:
    spoken = (step.text for step in reversed(view.steps[view.first :]) if step.role != "tool" and step.text)
    positions = sources.state.positions
    return [
        (Observation("passage", found.text, found.ref, positions[found.ref], frozenset(), line=found.piece), score)
        for found, score in nearest(sources, view, next(spoken, view.task_text())[:GIST])
        if found.ref not in view.whole
    ]


def _offer(
    ledger: Ledger, use: dict[str, float], recent: str, is_cut: Callable[[Observation], bool]
) -> list[Observation]:
    """Return a bounded number of observations, so that a cut costs the same however long the run is."""
    related = ledger.revisions.about(dict.fromkeys(terms(recent[-2000:]))).most_common(OLD_STATEMENTS_OFFERED)
    most_used = heapq.nlargest(NAMES_OFFERED, use, key=lambda name: (use[name], name))
    offered = dict.fromkeys(
        [
            *(item for kind in ledger.statements.values() for item in kind),
            *(item for item, _ in related if item.kind in ledger.statements),
            *ledger.banked.values(),
            *ledger.failures.fixed,
            *ledger.failures.open,
            *(line for name in most_used for line in ledger.uses.lines(name)),
        ]
    )
    current = [item for item in offered if is_cut(item) and not ledger.is_superseded(item)]
    return sorted(current, key=lambda item: (item.position, item.line, item.text))
