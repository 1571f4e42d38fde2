"""Quote other people's text inside Clew's own, marked where it has been superseded."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from clew.ledger.episode import Cited, Episode
from clew.ledger.observation import Observation
from clew.ledger.speakers import PASTED
from clew.ledger.statements import Remark
from clew.ledger.supersession import Confidence, Inquiry, compare
from clew.store.index import Passage
from clew.store.refs import alias, short
from clew.window.run_state import RunState
from clew.words import clip, quote, sentences, squeeze, terms

FOLLOWED = 4  # sentences of the recalled passages; those that hold less of the question are seldom its answer
ANSWERS = 0.6  # of the best one's share of the question, that another must hold to be followed
COMPARED = 12  # remarks on each side of one, that are judged in full
RARE = 4  # steps that speak of a term, up to which it is rare
NEAR_CLOSEST = 0.75  # of the closest revision's kinship, that a later one must reach to be taken for it
CHAIN = 3  # revisions of revisions that are followed
QUOTED_LENGTH = 480  # characters
LIBRARY = "the library"  # as the speaker of an entry
_SPEAKERS = {
    "user": "the user",
    "pasted": PASTED,
    "agent": "you",
    "call": "your call",
    "tool": "a tool",
    "system": "the system prompt",
}


class Quotation(NamedTuple):
    ref: str
    order: tuple[int, int]  # greater for a later one
    words: str
    text: str  # as a note shows it
    why: str = ""  # in Clew's own words alone, since forgetting does not read it
    score: float | None = None
    closest: bool = False  # it answers the question best, or revises the one that does

    def because(self, why: str, score: float | None = None) -> "Quotation":
        return self._replace(why=why, score=score and round(score, 3))


def quotation(ref: str, order: tuple[int, int], speaker: str, text: str, remark: str = "") -> Quotation:
    """Return words quoted so that they cannot pass for Clew's. `speaker` is a kind of passage, or a name."""
    return Quotation(
        ref, order, squeeze(text), f"[{short(ref)}] from {_SPEAKERS.get(speaker, speaker)}{remark}:\n{quote(text)}"
    )


def superseded(text: str, by: str, *, sure: bool = True) -> str:
    """Return the remark on words that a later step has revised."""
    return f" ({'' if sure else 'probably '}{'partly ' * (len(sentences(text)) > 1)}superseded by {short(by)})"


def revising(old: str, *, sure: bool = True) -> str:
    """Return the remark on words that revise an earlier step."""
    return f" (current; {'' if sure else 'probably '}revises {short(old)})"


def quote_episode(episode: Episode, lines: Iterable[tuple[str, Cited]]) -> Iterator[tuple[str, str]]:
    """Yield the refs of these lines of an episode, each with its text. The first has the heading."""
    for number, (label, line) in enumerate(lines):
        heading = "" if number else episode.heading.replace(episode.run, alias(episode.run), 1) + ":\n"
        yield line.ref, heading + quote(f"{label}: {line.text} [{short(line.ref)}]")


class RevisionLink(NamedTuple):
    old: Remark
    new: Remark
    verdict: Confidence


class Revised:
    """The revisions that the ledger knows of, and those that show once the question says what the subject is.

    `latest` is the position of the last passage that may have changed the answer. Nothing before it is called current.
    """

    def __init__(
        self, passages: Sequence[Passage], question: str, state: RunState, *, direct: bool, latest: int
    ) -> None:
        self._latest = latest
        self._state, self._question, self._remarks = state, question, state.ledger.remarks
        remarks = self._remarks  # through `self`, the lambda would make a cycle that keeps the whole run in memory
        self._inquiry = Inquiry(question, state.index.rarity, lambda term: remarks.steps_with(term) <= RARE)
        self._links = [link for passage in passages for link in self._known(passage)]
        self._followed = self._answers(passages) if direct else []
        for answer in self._followed:
            self._links += [*self._earlier(answer), *self._later(answer)]

    def beside(self, passage: Passage) -> list[Quotation]:
        """Return the statements that must be read with a passage."""
        later, earlier = self._from(passage.ref, passage.text), self._to(passage.ref, passage.text)
        others = [remark for link in later for remark in (self._current(link.new), link.new)]
        if any(_within(answer, passage.ref, passage.text) for answer in self._followed):
            others += [link.old for link in earlier]
        return [self._quoted(remark) for remark in dict.fromkeys(others)]

    def is_superseded(self, passage: Passage) -> bool:
        return _firmest(self._from(passage.ref, passage.text)) is not None

    def revision(self, ref: str, text: str) -> str:
        """Return the remark that some words of a step were replaced, or replace others."""
        if link := _firmest(self._from(ref, text)):
            return superseded(text, self._current(link.new).ref, sure=link.verdict is Confidence.SURE)
        if (link := _firmest(self._to(ref, text))) and link.new.position >= self._latest:
            return revising(link.old.ref, sure=link.verdict is Confidence.SURE)
        return ""

    def _known(self, passage: Passage) -> Iterator[RevisionLink]:
        revisions = self._state.ledger.revisions
        for item in self._state.ledger.said_in.get(passage.ref, ()):
            if item.overlaps(squeeze(passage.text)):
                if item in revisions.successor:
                    yield RevisionLink(_remark(item), _remark(revisions.current(item)), Confidence.SURE)
                elif item in revisions.predecessor:
                    yield RevisionLink(_remark(revisions.predecessor[item]), _remark(item), Confidence.SURE)

    def _answers(self, passages: Sequence[Passage]) -> list[Remark]:
        """Return the sentences that hold the most of the question, one to a passage."""

        def share(remark: Remark) -> float:
            return self._inquiry.share(self._inquiry.asked, frozenset(terms(remark.text)))

        said = ([r for r in self._remarks.said_in.get(p.ref, ()) if _within(r, p.ref, p.text)] for p in passages)
        best = heapq.nlargest(FOLLOWED, (max(remarks, key=share) for remarks in said if remarks), key=share)
        return [remark for remark in best if share(remark) >= ANSWERS * share(best[0])]

    def _later(self, old: Remark) -> Iterator[RevisionLink]:
        for _ in range(CHAIN):
            others = self._near(old, range(old.position + 1, self._state.length))
            link = self._closest([RevisionLink(old, new, compare(old, new, self._inquiry)) for new in others])
            if link:
                yield link
            if not link or link.verdict is Confidence.RELATED:
                return
            old = link.new

    def _earlier(self, new: Remark) -> list[RevisionLink]:
        """Return the link to what it replaced, which may still stand in the ledger."""
        links = [
            RevisionLink(old, new, compare(old, new, self._inquiry)) for old in self._near(new, range(new.position))
        ]
        link = self._closest([link for link in links if link.verdict > Confidence.RELATED])
        return [link] if link else []

    def _near(self, remark: Remark, steps: range) -> list[Remark]:
        words = self._inquiry.asked.union(terms(remark.text))
        found = self._remarks.nearest(words, self._inquiry.rarity, steps, COMPARED)
        return [other for other in found if self._question not in other.text]

    def _closest(self, links: list[RevisionLink]) -> RevisionLink | None:
        """Choose a revision before a mere mention; and of those about as close to the subject, the latest."""
        links = [link for link in links if link.verdict > Confidence.RELATED] or [
            link for link in links if link.verdict
        ]
        kinship = {link: self._inquiry.kinship(link.old, link.new) for link in links}
        close = (link for link in links if kinship[link] >= NEAR_CLOSEST * max(kinship.values()))
        return max(close, key=lambda link: (link.new.position, link.verdict, kinship[link]), default=None)

    def _from(self, ref: str, text: str) -> list[RevisionLink]:
        return [link for link in self._links if _within(link.old, ref, text)]

    def _to(self, ref: str, text: str) -> list[RevisionLink]:
        return [link for link in self._links if link.verdict > Confidence.RELATED and _within(link.new, ref, text)]

    def _current(self, remark: Remark) -> Remark:
        while link := _firmest(self._from(remark.ref, remark.text)):
            remark = link.new
        return remark

    def _quoted(self, remark: Remark) -> Quotation:
        speaker, text = "user" if remark.by_user else "agent", clip(remark.in_context, QUOTED_LENGTH)
        text = text if remark.text in text else clip(remark.text, QUOTED_LENGTH)
        return quotation(remark.ref, (1, remark.position), speaker, text, self.revision(remark.ref, text))


def _firmest(links: list[RevisionLink]) -> RevisionLink | None:
    revisions = (link for link in links if link.verdict > Confidence.RELATED)
    return max(revisions, key=lambda link: (link.new.position, link.verdict), default=None)


def _within(remark: Remark, ref: str, text: str) -> bool:
    return remark.ref == ref and (remark.text in (words := squeeze(text)) or words.rstrip("…") in remark.text)


def _remark(item: Observation) -> Remark:
    return Remark(item.ref, item.position, item.by_user, item.text)
