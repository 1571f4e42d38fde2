"""What joins the newest message between cuts: steps that were asked for by ref, and recalls."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from clew.ledger.observation import Observation
from clew.ledger.prose import plain_sentences, split_code
from clew.ledger.voices import evidence, voice
from clew.recall.words import Hit
from clew.trace.refs import Mention, mentions
from clew.trace.step import Step
from clew.window.meter import Meter
from clew.window.page import standing
from clew.window.past import Past
from clew.window.quoting import block, quote
from clew.window.shortening import shorten_text
from clew.words import clip, lines, squeeze, terms

RECALL_SHARE = 0.12  # of the window, for one note's recalls
OPENED_SHARE = 0.25  # for the steps that it opens: they were asked for
OPENED_AT_ONCE = 3
QUESTIONS_AT_ONCE = 3
SHORT_MESSAGE = 400  # characters; such a message of the user's is a query as it stands
COVERAGE = {"user": 0.34, "agent": 0.5}  # of a question, that a passage must hold; agents mostly ask to think aloud
NEAR_BEST = 0.45  # of the best passage's score, that the others must reach
HITS_PER_QUESTION = 5
_LOOKS_BACK = re.compile(
    r"\b(earlier|previously|recall|remember|remind|forg[eo]t|what (was|were|did)|which \w+ (was|did)"
    r"|(I|we|you) (decided|chose|found|noted|agreed|said|settled))\b|之前|记得",
    re.IGNORECASE,
)
_SPEAKERS = {"user": "the user", "agent": "you", "tool": "a tool"}


class Passage(NamedTuple):
    ref: str
    position: int
    words: str
    text: str  # as the note shows it


class View(NamedTuple):
    """What the window holds without the note."""

    text: Callable[[], str]
    whole: set[str]  # refs
    first: int  # the position of its oldest recent step


def opened(
    exchange: Sequence[Step], run: str, view: View, find: Callable[[str], Step | None], meter: Meter, room: float
) -> list[Passage]:
    """The steps that the agent or the user has just named by ref."""
    said = "\n".join(evidence(step.full_text) for step in exchange if voice(step) != "tool")
    wanted: list[tuple[Mention, Step]] = []
    for mention in dict.fromkeys(mentions(said, run)):
        if len(wanted) < OPENED_AT_ONCE and mention.ref not in view.whole and (step := find(mention.ref)):
            wanted.append((mention, step))
    focus = set(terms(said[:SHORT_MESSAGE])) if wanted else set()
    return [_open(mention, step, focus, meter, OPENED_SHARE * room / len(wanted)) for mention, step in wanted]


def recalled(exchange: Sequence[Step], past: Past, view: View) -> list[Passage]:
    """Cut passages that answer what was just asked, best first, each after the statement that replaced it."""
    found: list[Passage] = []
    for question, coverage in list(_questions(exchange))[-QUESTIONS_AT_ONCE:]:
        hits = [hit for hit in past.index.search(question, view.first) if hit.coverage >= coverage]
        best = [hit for hit in hits if hit.score >= NEAR_BEST * hits[0].score and hit.step.ref not in view.whole]
        for hit in best[:HITS_PER_QUESTION]:
            *revisions, passage = _with_revisions(hit, past)
            if revisions or squeeze(hit.text) not in view.text():
                for new in (*revisions, passage):
                    if not any(old.ref == new.ref and new.words in old.words for old in found):
                        found = [old for old in found if old.ref != new.ref or old.words not in new.words] + [new]
    return found


def note_text(opened: list[Passage], recalled: list[Passage]) -> str:
    parts = [passage.text for passage in opened]
    if recalled:
        parts.append("Recalled from earlier steps, newest first. Where they disagree, the newer holds.")
        parts += [passage.text for passage in sorted(recalled, key=lambda passage: -passage.position)]
    return block("note", "\n".join(parts))


def _questions(exchange: Sequence[Step]) -> Iterator[tuple[list[str], float]]:
    for step in exchange:
        speaker = voice(step)
        if speaker == "tool":
            continue
        prose, _ = split_code(evidence(step.text))
        said = list(plain_sentences(prose))
        if speaker == "user":
            asked = [text for text in said if text.endswith(("?", "？")) or _LOOKS_BACK.search(text)]
            asked += [prose] if len(prose) <= SHORT_MESSAGE and len(asked) < len(said) else []
            asked = asked or said[:1]
        elif step.calls or voice(exchange[-1]) == "tool":  # a reply that hands over to the user asks them, not us
            asked = [text for text in said if _LOOKS_BACK.search(text)]
            asked += [text for text in said[-2:] if text.endswith(("?", "？"))]  # earlier ones it went on to answer
        else:
            continue
        for text in asked:
            query = terms(_LOOKS_BACK.sub(" ", text))
            if len(query) > 1 or (query and speaker == "user" and text.endswith(("?", "？"))):
                yield query, COVERAGE[speaker]


def _with_revisions(hit: Hit, past: Past) -> Iterator[Passage]:
    """What replaced the hit, if anything did, and then the hit."""
    ledger, text = past.ledger, squeeze(hit.text)
    said = [item for item in ledger.said_in.get(hit.step.ref, ()) if item.overlaps(text)]
    replaced = [item for item in said if item in ledger.revisions.successor]
    for newer in dict.fromkeys(map(ledger.revisions.current, replaced)):
        words = clip(newer.text, SHORT_MESSAGE + 80)
        yield _passage(newer.ref, newer.position, _speaker_of(newer), words, standing(newer, ledger))
    marks = [standing(item, ledger) for item in replaced or said]
    speaker = hit.step.name if hit.step.name and voice(hit.step) != "tool" else _SPEAKERS[voice(hit.step)]
    yield _passage(hit.step.ref, hit.position, speaker, hit.text, next(filter(None, marks), ""))


def _passage(ref: str, position: int, speaker: str, text: str, mark: str) -> Passage:
    return Passage(ref, position, squeeze(text), f"[{ref}] from {squeeze(speaker)}{mark}:\n{quote(text)}")


def _speaker_of(item: Observation) -> str:
    return _SPEAKERS["user" if item.by_user else "agent"]


def _open(mention: Mention, step: Step, focus: set[str], meter: Meter, room: float) -> Passage:
    text, what = step.full_text, "opened"
    if mention.lines:
        first, rows, spent = max(mention.lines[0], 1), [], 0.0
        for row in list(lines(text))[first - 1 : mention.lines[1]]:
            spent += meter.count(f"> {row}\n")
            if spent > room:
                break
            rows.append(row)
        text, what = "\n".join(rows), f"lines {first}-{first + len(rows) - 1}" if rows else "no such lines"
    else:
        overhead = meter.count(quote(text)) / max(meter.count(text), 1)
        text = shorten_text(text, step.ref, focus, meter, room / max(overhead, 1))
    return _passage(step.ref, 0, _SPEAKERS[voice(step)], text, f", {what}")
