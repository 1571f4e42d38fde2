"""A story that a writer tells: what it is given, a model's prompt and reply, and the check of each line."""

import math
import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Literal, NamedTuple, Protocol

from clew.ledger.grounding import support
from clew.ledger.observation import Observation
from clew.ledger.speakers import Speaker, attributed
from clew.ledger.statements import narrates
from clew.store.records import TOPICS, Kept, StoryLine, WrittenStory
from clew.store.refs import short
from clew.store.secrets.masking import mask
from clew.store.step import PROMPT_ROLES, Step
from clew.window.ledger_page import LedgerPage
from clew.window.meter import DEFAULT_METER
from clew.window.run_state import Sources
from clew.words import clip, encodable, ends, quote, sentences, squeeze, terms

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


PURPOSE = "story"  # as `clew costs` lists it
WORD = 8.5  # characters, with its share of the refs
REPLY_SHARE = 0.3  # of the model's window, at most
FILL = 0.8  # of the room for steps, since the model's tokenizer is not known
REREAD = 8  # times the story's room, for steps that an earlier story has read; so a long run costs no more for a cut
LEAST_BESIDE_PREFIX = 3000  # tokens for steps; with less, the prompt goes without the request's prefix
# How long each text may be, beside the others. A result matters less than what the agent made of it.
WEIGHTS = {"user": 16, "agent": 10, "pasted": 3, "call": 2, "tool": 1}
WANTED_WEIGHT = 3  # for a step that is new, or that the earlier story cites
LATEST, LATEST_WEIGHT = 12, 4  # texts of the work in hand, whose results the agent has yet to sum up
FADING = 50  # texts; one that is three times as old gets half the room
NARRATION = 200  # characters, at most, of a reply that only says what the agent is about to do
SHORTEST, LONGEST = 60, 12_000  # characters of a text
_HEADING = re.compile(rf"[#*\s]*({'|'.join(TOPICS)})[*\s]*(?::[*\s]*|$)", re.IGNORECASE)
_FIRST_WORD, _LAST_WORD = re.compile(r"\A\S{0,30}\s"), re.compile(r"\s\S{0,30}\Z")  # half a name would be copied
_BULLET = re.compile(r"\s*(?:[-*•]|\d{1,2}[.)])\s+")
_BRACKETS = re.compile(r"\s*\[([^\[\]]{1,200})\]")


@dataclass(frozen=True)
class ModelWriter:
    say: Callable[[str, int, str], str]  # from a prompt, the most tokens for the reply, and the user
    window: int | None = None  # the model's, if it is not the run's
    say_after_request: Callable[[str, int, str], str] | None = None  # the same, behind the run's cached request

    def write(self, material: Material) -> Iterator[StoryLine]:
        from clew.models.llm import MAX_TOKENS  # a run with no writer loads no code for language models

        window = self.window or material.window
        reply = int(min(REPLY_SHARE * window, material.room / 3 + MAX_TOKENS))
        frame = DEFAULT_METER.count(_prompt(material, "", follows_request=True))
        say, room, follows = self.say, window - reply - frame, False
        if self.say_after_request and room - material.sent >= LEAST_BESIDE_PREFIX:
            say, room, follows = self.say_after_request, room - material.sent, True
        prompt = _prompt(material, _fitted(material, FILL * room, follows_request=follows), follows_request=follows)
        return _lines_in(say(prompt, reply, material.user), material.steps)


def _prompt(material: Material, steps: str, *, follows_request: bool) -> str:
    from clew.models.llm import read_prompt

    newest = short(material.steps[-1].ref)
    opening = f"This is the record of a run, up to step [{newest}]. Long steps are shortened, and some are left out."
    if follows_request:
        opening = f"Pause the work. {opening} Those that stand whole above are only named here, for their refs."
    parts = [opening, steps]
    if lines := [
        f"{line.topic}: {line.text} {' '.join(f'[{short(ref)}]' for ref in line.cites)}" for line in material.earlier
    ]:
        about = "An earlier briefing, which yours replaces. Keep what still holds and matters; the steps outrank it."
        parts.append(f"{about}\n{quote(clip(chr(10).join(lines), material.room))}")
    parts.append(read_prompt(__package__, "story").format(example=newest, words=int(round(material.room / WORD, -1))))
    # Local servers take `<|im_end|>` and its like for the end of a turn, wherever it stands.
    return "\n\n".join(parts).replace("<|", "‹|")


def _fitted(material: Material, room: float, *, follows_request: bool) -> str:
    """Return the steps in `room` tokens. Each text is shortened by its weight, and the least are left out."""
    steps, cited = material.steps, {ref for line in material.earlier for ref in line.cites}
    longest = [SHORTEST if follows_request and step.ref in material.in_view else LONGEST for step in steps]
    weights = [_weight(step, len(steps) - 1 - i, step.ref in cited) for i, step in enumerate(steps)]

    def text(scale: float, old_scale: float) -> str:
        lengths = (
            (scale if step.is_new else min(scale, old_scale)) * w for step, w in zip(steps, weights, strict=True)
        )
        sized = zip(steps, map(int, map(min, lengths, longest)), strict=True)
        return "\n".join(_shown(step, length) for step, length in sized if length >= SHORTEST)

    scales = [0, *(1.15**power for power in range(80))]
    old = scales[bisect(scales, REREAD * material.room, key=lambda x: len(text(x, x)) - len(text(x, 0))) - 1]
    return text(scales[max(bisect(scales, room, key=lambda x: DEFAULT_METER.count(text(x, old))) - 1, 0)], old)


def _weight(step: StepText, age: int, is_cited: bool) -> float:
    is_narration = step.speaker == "agent" and len(step.text) < NARRATION and all(map(narrates, sentences(step.text)))
    weight = WEIGHTS["tool" if is_narration else step.speaker]
    weight *= (WANTED_WEIGHT if step.is_new or is_cited else 1) * (LATEST_WEIGHT if age < LATEST else 1)
    return weight if is_cited or step.speaker == "user" else weight / math.sqrt(1 + age / FADING)


def _shown(step: StepText, length: int) -> str:
    text, tail = step.text, length // 3
    if len(text) > length:
        text = f"{_LAST_WORD.sub('', text[: length - tail])} […] {_FIRST_WORD.sub('', text[-tail:])}"
    rows = "\n".join(filter(None, map(squeeze, text.splitlines())))
    return f"[{short(step.ref)}] {step.speaker}:\n{quote(rows)}"


def _lines_in(reply: str, steps: Sequence[StepText]) -> Iterator[StoryLine]:
    """Yield the lines of a reply, each under the latest heading. Brackets that name no step are part of the text."""
    refs, topic = {short(step.ref): step.ref for step in steps}, ""
    for row in reply.splitlines():
        row = _BULLET.sub("", row, count=1) if _BULLET.match(row) else row
        if heading := _HEADING.match(row):
            topic, row = heading[1].lower(), row[heading.end() :]
        cites: list[str] = []
        for found in _BRACKETS.finditer(row):
            if named := [refs[name] for name in map(str.strip, re.split("[,;]", found[1])) if name in refs]:
                cites, row = cites + named, row.replace(found[0], "")
        if cites:
            yield StoryLine(topic, row.strip(), tuple(cites))
