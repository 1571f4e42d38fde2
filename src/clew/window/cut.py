"""Fill a cut's ledger: the user's words and the exact state, then a policy's choices, less what a summary says."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import chain, filterfalse, islice

from msgspec.structs import replace

from clew.errors import ClewError
from clew.ledger.asks import continued, read_ask
from clew.ledger.english import NEGATES, any_of
from clew.ledger.grounding import support
from clew.ledger.ledger import GAP, Ledger
from clew.ledger.observation import Observation
from clew.ledger.rules import is_rule
from clew.ledger.speakers import evidence_in
from clew.store.history import NEW_MESSAGES, is_labelled, is_long
from clew.store.records import Cut
from clew.store.refs import short
from clew.store.step import Media, Step
from clew.store.trace import Trace
from clew.window.layout import InView
from clew.window.ledger_page import LedgerPage
from clew.window.meter import Meter
from clew.window.policy import Choice, Scene
from clew.window.recalls import nearest
from clew.window.run_state import Sources
from clew.window.status import status_lines
from clew.window.written_story import add_story
from clew.words import clip, counted, lines, names, sentences, terms

LENGTH_READ = 60_000  # characters; the longest summaries have about half as many
NEIGHBOURS = 3  # lines in a row that may say one thing; words from all over a summary would seem to say anything
SAID = 0.7  # share of a statement's terms. Too high a bar costs room, and too low a one loses a finding
LONGEST = 600  # characters of a statement; no few lines say all of a longer one
OPENING = 40  # messages, among which a summary stands; Codex puts the user's earlier ones ahead of it


class Summary:
    def __init__(self, text: str = "") -> None:
        self.text = text[:LENGTH_READ]
        rows = list(filter(str.strip, lines(self.text)))
        self._stretches = ["\n".join(rows[i : i + NEIGHBOURS]) for i in range(len(rows))]
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for number, stretch in enumerate(self._stretches):
            for term in set(terms(stretch)):
                self._holders[term].append(number)

    def says(self, statement: str) -> bool:
        """Return whether one place in it has most of a statement's words, all of its exact values, and its "not"."""
        about = sorted(set(terms(statement))) if self.text and len(statement) <= LONGEST else []
        for number, held in Counter(number for term in about for number in self._holders[term]).most_common(NEIGHBOURS):
            stretch = self._stretches[number]
            agrees = held >= SAID * len(about) and (NEGATES.search(stretch) or not NEGATES.search(statement))
            if agrees and not support(statement, stretch).invented:
                return True
        return False


def summary_in(trace: Trace, in_view: Container[str]) -> str:
    """Return the summary among these steps; nothing if there is none, or the provider has encrypted it."""
    step = _summary_step(trace)
    return evidence_in(step) if step and step.ref in in_view else ""


def is_just_compacted(trace: Trace) -> bool:
    """Return whether a summary has lately taken the place of the run's steps, and no ledger has followed it yet."""
    step = _summary_step(trace) if len(trace.path) < len(trace.order) else None
    latest = [one.ref for one in trace.order[-NEW_MESSAGES:]]
    if step is None or step.ref not in latest:
        return False
    if trace.cut and trace.cut.ledger and any(trace.cut.ledger in one.text for one in trace.path):
        return False  # a hook gave it
    followed = {note.step for note in trace.notes.values() if note.kind == "ledger"}
    return followed.union([trace.cut.step] if trace.cut else []).isdisjoint(latest[latest.index(step.ref) :])


def _summary_step(trace: Trace) -> Step | None:
    """Return the message that stands ahead of every reply, though it came after one, and says that it sums up."""
    replies = (i for i, step in enumerate(trace.order) if step.role == "assistant" and step.ref not in trace.abandoned)
    opening = {step.ref for step in trace.order[: next(replies, len(trace.order)) + 1]}
    found = None
    for step in trace.path[:OPENING]:
        if step.role == "assistant":
            break
        is_encrypted = any(isinstance(part, Media) and part.kind == "compaction" for part in step.parts)
        if step.ref not in opening and (is_encrypted or (step.role == "user" and is_long(step) and is_labelled(step))):
            found = step
    return found


MISSES = 12  # observations that do not fit, after which a page counts as full
# Shares of the ledger, at most. A chat is all asks, and must leave room for what was answered.
GOAL_SHARE, RULES_SHARE, STATUS_SHARE, ASKS_SHARE = 0.2, 0.15, 0.28, 0.25
SHORT_ASKS_SHARE = 0.2  # more, for the older asks that can be shown whole, without their answers
ASK_LENGTH = 420  # characters of an earlier ask: most are shorter
FEWEST_TERMS = 3  # an ask with fewer terms says little by itself
POINTER = 24  # characters of an ask that is shorter to repeat than to point to
CHARACTERS = 3.5  # for a token, roughly
PASTE_LENGTH = 240  # characters of what was pasted into an earlier ask
GIST = 300  # characters of the latest words, whose meaning is compared with the cut steps'
ENDING_TOKENS = 60  # for the line that says what was left out
LEFT_OUT_NAMED = 4  # steps that the line names
_ADDRESSES = any_of(r"you|please|can we (?:not|never|always)")


def compile_cut(sources: Sources, view: InView, meter: Meter, room: float, summary: str = "", opening: str = "") -> Cut:
    """Return the cut that leaves this in view, with a ledger of `room` tokens at most. Its sizes are left at 0.

    Args:
        summary: The agent's own, where the model has one that is not in view.
        opening: What the ledger says that it is, if not an account of steps that were cut.
    """
    trace, policy = sources.trace, sources.policy
    first = view.steps[view.first].ref if view.first < len(view.steps) else trace.next_ref()
    bare = Cut(trace.next_ref("cut"), view.steps[-1].ref, first, "", policy.name, 0, [], 0, 0, 0)
    if not opening:
        if view.first == view.head:
            return bare
        oldest, newest = next(step for step in trace.order if step.ref not in view.whole), view.steps[view.first - 1]
        opening = f"Steps {short(oldest.ref)} to {short(newest.ref)} were cut to fit the window."
    said = Summary(summary or summary_in(trace, view.whole))
    page = LedgerPage(sources.state.ledger, meter, f"{opening} {policy.harness.prompts.ledger}")
    if page.tokens > room:
        return bare
    ending_room = ENDING_TOKENS if room > 10 * ENDING_TOKENS else 0
    left_out = _Filling(sources, view, meter, page, room - ending_room, said).fill()
    text = page.text(_ending(left_out, said) if ending_room else "")
    return replace(bare, ledger=text, kept=page.kept, left_out=len(left_out), passed_over=page.passed_over())


@dataclass(frozen=True)
class _Filling:
    sources: Sources
    view: InView
    meter: Meter
    page: LedgerPage
    room: float
    summary: Summary  # the story need not repeat it; the goal, the rules and the state stay

    def fill(self) -> list[Observation]:
        """Fill the page, and return what found no room on it."""
        self._add_goal(self._limit(GOAL_SHARE))
        self._add_rules(self._limit(RULES_SHARE))
        limit, position = self._limit(STATUS_SHARE), self.sources.state.length - 1
        for line in status_lines(self._ledger, position, self.view.whole, limit - self.page.tokens):
            self.page.put(line.section, {(position + 1, *line.order, 0): f"\n{line.text}"}, limit)
        self._add_asks(self._limit(ASKS_SHARE))
        self._add_short_asks(self._limit(SHORT_ASKS_SHARE))
        scene = self._scene(position, add_story(self.sources, self.page, self.room))
        misses, policy = 0, self.sources.policy
        for choice in policy.rank(scene):
            if not isinstance(choice, Choice):
                raise ClewError(f"{policy.name}.rank must give Choice objects, not {type(choice).__name__}")
            misses = 0 if self.page.add(choice, self.room) else misses + 1
            if misses == MISSES:
                break
        self._add_asks(self.room)
        offered = [*self._unsaid(self._cut(self._ledger.asks)), *scene.observations]
        return [item for item in offered if item not in self.page]

    def _add_goal(self, limit: float) -> None:
        """Add the latest ask at length, with what was pasted into it. A bare "yes" follows what it goes on with."""
        asks = (ask for ask in reversed(self._ledger.asks) if not read_ask(ask.text).closes)
        if (latest := next(asks, None)) is None:
            return
        task = next(filter(self._sets_task, chain([latest], asks)), None)
        if task is not latest and latest.ref not in self.view.whole:
            self._point_to(task, limit)
        goals = [item for item in self._messages if item.ref in (latest.ref, task and task.ref)]
        for item in reversed(goals):
            for length in (int(CHARACTERS * (limit - self.page.tokens)), ASK_LENGTH, ASK_LENGTH // 4):
                gist = _gist(item, max(length, ASK_LENGTH // 4))
                self.page.add(Choice(item, 3, "the latest ask"), max(limit, self.room / 2), gist, "goal")

    def _sets_task(self, ask: Observation) -> bool:
        is_choice = ask in self._ledger.answered and len(ask.text.split()) == 1  # such as "2"
        return (bool(read_ask(ask.text).subject) and not is_choice) or GAP in ask.text

    def _point_to(self, task: Observation | None, limit: float) -> None:
        """Name what a bare ask goes on with, where the page does not quote it."""
        if task and task.ref in self.view.whole:
            line = f"\n- [{short(task.ref)}] User: {clip(task.text, ASK_LENGTH // 4)}"
            self.page.put("goal", {(task.position, 0, 0, 0): line}, limit)
        elif task is None and (ref := continued(self.sources.trace)):
            self.page.put(
                "goal", {(-1, 0, 0, 0): f"\n- The work of another session, asked for at [{short(ref)}]"}, limit
            )

    def _add_rules(self, limit: float) -> None:
        """Add what the user has said is to stand, newest first. A long ask gives only the sentences that say so."""
        for ask in reversed(self._cut(self._ledger.rules)):
            if ask not in self.page and ask not in self._ledger.revisions.successor and (rules := _rules_in(ask)):
                self.page.add(Choice(rules, 2, "a standing ask"), limit, section="rules")

    def _add_asks(self, limit: float) -> None:
        """Add the earlier asks, each with the opening of its answer. Small talk comes last."""
        misses, fair = 0, int(CHARACTERS * (limit - self.page.tokens) / (2 * len(self._messages) + 1))
        for item in sorted(self._messages, key=lambda item: (_is_small_talk(item), -item.position, not item.by_user)):
            gist = _gist(item, max(fair, ASK_LENGTH if item.by_user else PASTE_LENGTH))
            if item in self.page and item.by_user and item.position < self._ledger.story.latest:
                pointer = f"\n- [{short(item.ref)}] User: {item.text if len(item.text) < POINTER else '(quoted above)'}"
                self.page.put("story", {(item.position, 0, 0, 0): pointer}, limit)
            if not (self.summary.says(item.text) or self.page.add(Choice(item, 1, "asked by the user"), limit, gist)):
                misses += 1
            elif item.by_user and (answer := self._untold_answer(item)):
                for current in self._unsaid(self._ledger.current([answer])) if not _is_small_talk(item) else ():
                    self.page.add(Choice(current, 1, "the answer to an ask"), limit)
            if misses == MISSES:
                break

    def _add_short_asks(self, limit: float) -> None:
        """Add the short asks that are left. The user's own words are the last that should go."""
        for item in self._unsaid(item for item in reversed(self._messages) if item.by_user):
            if len(item.text) <= ASK_LENGTH and not self.page.add(Choice(item, 1, "asked by the user"), limit):
                break

    def _untold_answer(self, ask: Observation) -> Observation | None:
        """Return the opening of an ask's answer, unless it is in view, or a writer has read it."""
        answer, written = self._ledger.story.answers.get(ask.ref), self.sources.trace.story
        read = written.position if written else 0
        return answer if answer and answer.position >= read and self._cut([answer]) else None

    def _scene(self, position: int, is_told: Callable[[Observation], bool]) -> Scene:
        ledger, task, recent = self._ledger, self.view.task_text(), self.view.recent_text()
        # The state does not count: a bare file name does not show how the file was made or run.
        visible = names(f"{task}\n{recent}\n{self.page.text(but=('done', 'open'))}")
        use, lines = ledger.uses.offer(position, *self._aims(), visible)
        offered = [
            *self._unsaid(filterfalse(is_told, ledger.story.passages)),
            *ledger.banked.values(),
            *filterfalse(is_told, ledger.failures.fixed),
            *ledger.failures.open,
            *lines,
        ]
        current = sorted(ledger.current(self._cut(dict.fromkeys(offered))), key=lambda x: (x.position, x.line, x.text))
        text = self.page.text()
        characters = int((self.room - self.page.tokens) * len(text) / self.meter.count(text))
        rarity, settings = cache(self.sources.state.index.rarity), self.sources.policy.harness.settings
        return Scene(task, recent, current, position, characters, use, rarity, self._nearest(), settings)

    def _aims(self) -> tuple[str, str]:
        """Return the words that say where the work is going, and those that say what the agent is doing now."""
        ledger, view = self._ledger, self.view
        to_do = [item for item in ledger.plans.to_do.values() if item.status in ("open", "in progress")]
        aims = [*islice(reversed(ledger.asks), 1), ledger.plans.plan, *to_do]
        spoken = (step for step in view.steps[view.first :] if step.role != "tool")
        now = [ledger.intent, *(item for item in to_do if item.status == "in progress"), *spoken]
        aimed, doing = ("\n".join(one.text for one in texts if one) for texts in (aims, now))
        return f"{view.task_text()}\n{aimed}", doing

    def _nearest(self) -> list[tuple[Observation, float]]:
        view, positions = self.view, self.sources.state.positions
        spoken = (step.text for step in reversed(view.steps[view.first :]) if step.role != "tool" and step.text)
        return [
            (Observation("passage", found.text, found.ref, positions[found.ref], frozenset(), line=found.piece), score)
            for found, score in nearest(self.sources, view, next(spoken, view.task_text())[:GIST])
            if found.ref not in view.whole
        ]

    @cached_property
    def _messages(self) -> list[Observation]:
        """The user's cut messages, oldest first. What was pasted comes before its ask, so that it is added after."""
        return sorted(
            self._cut([*self._ledger.pastes, *self._ledger.asks, *self._ledger.through_tools]),
            key=lambda item: item.position,
        )

    @property
    def _ledger(self) -> Ledger:
        return self.sources.state.ledger

    def _cut(self, items: Iterable[Observation]) -> list[Observation]:
        return [item for item in items if item.ref not in self.view.whole]

    def _unsaid(self, items: Iterable[Observation]) -> list[Observation]:
        return [item for item in items if not self.summary.says(item.text)]

    def _limit(self, share: float) -> float:
        return min(self.page.tokens + share * self.room, self.room)


def _is_small_talk(item: Observation) -> bool:
    return item.by_user and len(item.terms) < FEWEST_TERMS


@lru_cache(maxsize=512)
def _rules_in(ask: Observation) -> Observation | None:
    """Return the sentences of an ask that are to stand. A question does only if it is a request."""
    said = filter(is_rule, sentences(ask.text[: 20 * ASK_LENGTH]))
    text = clip(" ".join(one for one in said if not one.endswith("?") or _ADDRESSES.search(one)), ASK_LENGTH)
    return ask if text == ask.text else dataclasses.replace(ask, text=text) if text else None


@lru_cache(maxsize=512)
def _gist(ask: Observation, length: int) -> str:
    """Return a long ask's start and end, where the request usually stands, and the rules between them."""
    text = ask.text
    if len(text) <= length:
        return text
    start, end = text[: length // 2].rsplit(" ", 1)[0], text[-length // 5 :].split(" ", 1)[-1]
    middle = text[len(start) : -len(end)][: 20 * length]
    rules = " ".join(filter(is_rule, sentences(middle))) if ask.by_user else ""
    between = clip(rules or middle, length - len(start) - len(end))
    return f"{start}{' … ' if rules else ''}{between} … {end}".replace("… …", "…")


def _ending(left_out: Sequence[Observation], summary: Summary) -> str:
    """Return the line that says what was left out, with the steps that lost the most."""
    lost = Counter[str]()
    for item in left_out:
        if item.by_user or (item.terms and item.action is None):
            lost[item.ref] += round(item.weight * len(item.text))
    asks = [item.ref for item in left_out if item.by_user]
    replies = [ref for ref, _ in lost.most_common() if ref not in asks]
    parts = [
        f"{what.format(counted(len(refs), noun))} ({', '.join(map(short, refs[:count]))}{', …' * (len(refs) > count)})"
        for what, noun, refs, count in (
            ("{} of the user's", "message", asks[::-1], LEFT_OUT_NAMED // 2),
            ("parts of {} of yours", "message", replies, LEFT_OUT_NAMED - min(len(asks), LEFT_OUT_NAMED // 2)),
        )
        if refs
    ]
    parts += ["what your summary says"] * bool(summary.text)
    return f"Left out: {', '.join([*parts, 'most tool output'])}."
