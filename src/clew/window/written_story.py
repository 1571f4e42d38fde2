"""A story that a writer tells: what the writer is given, the check of its lines, and their place in a ledger."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Literal, NamedTuple, Protocol

from clew.ledger.grounding import support
from clew.ledger.observation import Observation
from clew.ledger.speakers import Speaker, attributed
from clew.store.records import TOPICS, Kept, StoryLine, WrittenStory
from clew.store.refs import short
from clew.store.secrets.masking import mask
from clew.store.step import PROMPT_ROLES, Step
from clew.window.ledger_page import LedgerPage
from clew.window.run_state import Sources
from clew.words import clip, encodable, ends, sentences, squeeze, terms

STEPS_READ = 2000  # the latest, beside the opening and those that the last story cites; a bound on the work
OPENING_STEPS = 10
ENDS_READ = 20_000  # characters at each end of a step
LINES_READ, LINE_LENGTH, CITES = 120, 700, 4  # a ledger has room for no more
LEAST_SHARE = 0.3  # of a line's terms that its steps must hold; a briefing is largely in its writer's own words
LEAST_SHARE_UNDONE = 0.15  # for what is open or next, which no step has words for yet
CANDIDATES = 12  # the latest steps that hold a value, which are tried as a missing citation
CONTEXT = 3  # terms that such a step must share with the sentence, since a figure alone is found anywhere
_JOINS = re.compile(r"[-/:,]")
STORY_SHARE, STORY_LIMIT = 0.6, 4000  # of the ledger, and in tokens: what a writer is asked to fill
SPARED = 0.12  # of the ledger, at least, for the steps after the story and the working set
THIN = 0.2  # of its room; a story that is shorter stands only for the steps that it cites
REPEATS = 0.5  # share of a revised statement's terms that, if a line has them, put it out of date
URGENT = ("goal", "open", "next")  # topics that are the last to lose a line


class StepText(NamedTuple):
    """One speaker's part of a step, with secrets masked."""

    ref: str
    speaker: Speaker | Literal["call"]
    text: str
    is_new: bool  # no earlier story has read it


@dataclass(frozen=True)
class Material:
    """What a story is written from."""

    steps: Sequence[StepText]  # oldest first
    earlier: Sequence[StoryLine]  # the last story, which the new one replaces
    room: int  # about how many characters the ledger has for the lines
    window: int  # the run's, in tokens
    user: str = ""  # whose run it is; empty for the owner
    in_view: Set[str] = frozenset()  # the refs of the steps that the run's latest request held whole
    sent: int = 0  # the tokens of that request


class Writer(Protocol):
    def write(self, material: Material) -> Iterable[StoryLine]:
        """Return the story, with each topic's weightiest lines first. It is called on a background thread."""


def step_texts(order: Sequence[Step], read: int, cited: Set[str], abandoned: Set[str]) -> Iterator[StepText]:
    """Yield the texts of the steps that still stand. An earlier story has read the first `read`, and cites these."""
    for position, step in enumerate(order):
        is_wanted = not OPENING_STEPS <= position < len(order) - STEPS_READ or step.ref in cited
        if not is_wanted or step.forgotten or step.ref in abandoned or step.role in PROMPT_ROLES:
            continue
        for speaker, text in attributed(step):
            if text := "(flagged as an error)\n" * bool(step.failed) + text.strip():
                yield StepText(step.ref, speaker, ends(text, ENDS_READ), position >= read)
        for call in step.calls:
            yield StepText(step.ref, "call", ends(call.text, ENDS_READ), position >= read)


def checked(lines: Iterable[StoryLine], steps: Sequence[StepText]) -> Iterator[StoryLine]:
    """Yield the lines, masked, without the sentences that name a value which their steps lack."""
    evidence, results = _Evidence(steps), {step.ref for step in steps if step.speaker == "tool"}
    for line in islice(lines, LINES_READ):
        cites = [ref for ref in dict.fromkeys(line.cites) if ref in evidence.texts][:CITES]
        if not cites or line.topic not in TOPICS or (line.topic == "goal" and results.issuperset(cites)):
            continue  # a tool's output sets no goal
        kept = []
        for sentence in sentences(clip(squeeze(mask(encodable(line.text))), LINE_LENGTH)):
            if (more := evidence.further_cites(sentence, cites)) is not None:
                kept.append(sentence)
                cites += more
            elif not kept:  # what follows would have lost its subject
                break
        least = LEAST_SHARE_UNDONE if line.topic in ("open", "next") else LEAST_SHARE
        if kept and support(text := " ".join(kept), evidence.of(cites)).share >= least:
            yield StoryLine(line.topic, text, tuple(cites))


class _Evidence:
    def __init__(self, steps: Sequence[StepText]) -> None:
        self.texts: dict[str, str] = {}  # by ref
        self._partners: defaultdict[str, set[str]] = defaultdict(set)  # a call and its result are read together
        for step in steps:
            self.texts[step.ref] = f"{self.texts.get(step.ref, '')}\n{step.text}"
        for before, step in pairwise(steps):
            if step.speaker == "tool" and before.speaker != "user":
                self._partners[step.ref].add(before.ref)
                self._partners[before.ref].add(step.ref)
        self._folded = {ref: text.casefold() for ref, text in reversed(self.texts.items())}

    def of(self, cites: Sequence[str]) -> str:
        return "\n".join(self.texts[ref] for ref in sorted(set(cites).union(*(self._partners[ref] for ref in cites))))

    def further_cites(self, sentence: str, cites: Sequence[str]) -> list[str] | None:
        """Return the steps that a sentence rests on and does not cite; None if no step has one of its values."""
        more: list[str] = []
        for value in support(sentence, self.of(cites)).invented:
            if _has(self.of([*cites, *more]), value):
                continue
            parts = _JOINS.split(value.replace(" ", ","))
            holders = (ref for ref, text in self._folded.items() if all(part in text for part in parts))
            tried = (ref for ref in islice(holders, CANDIDATES) if _has(self.texts[ref], value))
            shared = {ref: len(support(sentence, self.texts[ref]).held) for ref in tried}
            if max(shared.values(), default=0) < CONTEXT:
                return None
            more.append(max(shared, key=shared.__getitem__))
        return more if len(cites) + len(more) <= 2 * CITES else None


def _has(source: str, value: str) -> bool:
    """Return whether a source has a value, or each part of one that the writer joined, as in `app.py:12`."""
    forms = [value], filter(None, _JOINS.split(value))
    return any(not support(" ".join(f"`{part}`" for part in parts), source).invented for parts in forms)


def story_room(ledger_room: float) -> float:
    """Return the tokens that a written story may expect in a ledger of this size."""
    return min(STORY_SHARE * ledger_room, STORY_LIMIT)


def add_story(sources: Sources, page: LedgerPage, room: float) -> Callable[[Observation], bool]:
    """Add the run's story to a page of `room` tokens. Return a test of whether it tells an observation."""
    story, before = sources.trace.story, page.tokens
    if story is None:
        return lambda _: False
    opening = f"\nWritten from the steps up to {short(story.step)}. Where a later step says otherwise, that holds."
    lines, ranks, cited = [], Counter[str](), set[str]()
    for line in _current(story, sources):
        ranks[line.topic] += 1
        lines.append((ranks[line.topic], line))
    for rank, line in sorted(lines, key=lambda pair: pair[0] / ranks[pair[1].topic] / (1 + (pair[1].topic in URGENT))):
        topic, refs = TOPICS.index(line.topic), ", ".join(map(short, line.cites))
        # Quoted, as a writer may have taken its words from a tool.
        pieces = {
            (-1,): opening,
            (topic,): f"\n{line.topic.capitalize()}:",
            (topic, 0, rank): f"\n> {line.text} [{refs}]",
        }
        if page.put("written", pieces, (1 - SPARED) * room):
            page.kept.append(Kept(line.cites[0], line.topic, clip(line.text, 160), 1, "in the written story"))
            cited.update(line.cites)
    if page.tokens - before < THIN * story_room(room):
        return lambda item: item.ref in cited
    return lambda item: item.position < story.position


def _current(story: WrittenStory, sources: Sources) -> Iterator[StoryLine]:
    """Yield the lines, but for those that repeat a statement which was revised after the writer had read it."""
    ledger = sources.state.ledger
    successor = ledger.revisions.successor
    for line in story.standing(sources.trace.abandoned):
        said = (one for ref in line.cites for one in ledger.said_in.get(ref, ()) if one in successor)
        revised = (one.terms for one in said if ledger.revisions.current(one).position >= story.position)
        if not any(len(old.intersection(terms(line.text))) >= REPEATS * len(old) for old in revised):
            yield line
