"""Splitting an entry into passages along its Markdown: an item, a row or a few sentences, each under its heading."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from clew.library.entry import Entry, Superseded
from clew.library.facts import facts_of
from clew.library.refs import MERGED_INTO, folder_of, is_overview
from clew.words import clip, lines, sentences, squeeze

LONGEST = 300  # characters that sentences or short items are joined up to; an answer has room for about two
FRAGMENT = 60  # characters under which an item with no full stop makes sense only in its list
HEADING_LENGTH = 100
_HEADING = re.compile(r"(#{1,6}) +(.*)")
_ITEM = re.compile(r"\s*(?:[-*+]|\d+[.)]) +")
_COMMENT = re.compile(r"^ *<!--.{0,500}?--> *$", re.DOTALL | re.MULTILINE)
_LABEL = re.compile(r"\*\*[^*]{1,80}\*\*:?|.{1,100}[:：]\**")
_WORD = re.compile(r"\w")


class Passage(NamedTuple):
    ref: str
    piece: int  # its place in the entry
    title: str  # empty if it merely repeats the entry's first fact, which is not what the others are about
    heading: str
    text: str
    former: bool = False  # it is a fact that was superseded

    @property
    def searched(self) -> str:
        """The heading of a superseded fact is only its dates."""
        return self.text if self.former else f"{self.heading} {self.text}"

    @property
    def spoken(self) -> str:
        """The text as a model should read it. It has no path, so a move costs no vector."""
        return ": ".join(filter(None, (self.title, self.heading, self.text))).replace("**", "")


def passages(entry: Entry) -> list[Passage]:
    if any(relation.kind == MERGED_INTO for relation in entry.relations):
        return []
    split = list(_joined(_blocks(entry.text, entry.title)))
    title = "" if split and _repeats(entry.title, split[0][1]) else clip(entry.title, HEADING_LENGTH)
    if entry.summary and squeeze(entry.summary) not in squeeze(entry.text):
        split += [("", text) for text in _pieces(entry.summary)]
    if not split and not is_overview(entry.ref):
        title, split = "", [("", title)]
    found = [(heading, text, False) for heading, text in dict.fromkeys(split)]
    found += [(_dated(fact), clip(squeeze(fact.text), LONGEST), True) for fact in entry.superseded]
    return [Passage(entry.ref, piece, title, *rest) for piece, rest in enumerate(found)]


def labels(entry: Entry, passage: Passage) -> str:
    """What all of an entry is filed under. A file's name is left out with the title that it is made from."""
    return " ".join([passage.title, entry.ref[:-3] if passage.title else folder_of(entry.ref), *entry.tags])


def _repeats(title: str, first: str) -> bool:
    """Whether the title was made from the first fact: all of it, or as much as would fit."""
    sentence = next((fact.text for fact in facts_of(first)), "").rstrip(".。")
    return sentence == title.rstrip(".。") or (title.endswith("…") and sentence.startswith(title[:-1]))


def _dated(fact: Superseded) -> str:
    dates = " ".join(f"{word} {time[:10]}" for word, time in (("from", fact.since), ("until", fact.until)) if time)
    return f"Superseded (held {dates})" if dates else "Superseded"


def _blocks(text: str, title: str) -> Iterator[tuple[str, str]]:
    """Each paragraph, item, row and line of code, with the headings and the line that introduce it."""
    headings: dict[int, str] = {}
    label, introduced = "", False
    for block, is_code in _unwrapped(text):
        if not is_code and (heading := _HEADING.fullmatch(block)):
            if label and not introduced:
                yield _path(headings, ""), label
            headings = {depth: words for depth, words in headings.items() if depth < len(heading[1])}
            headings |= {} if heading[2] == title else {len(heading[1]): heading[2]}
            label = ""
        elif not is_code and not _ITEM.match(block) and _LABEL.fullmatch(block):
            if label and not introduced:
                yield _path(headings, ""), label
            label, introduced = block, False
        else:
            if introduced and not (is_code or _ITEM.match(block) or block.startswith(("|", ">"))):
                label = ""
            introduced = True
            yield _path(headings, label), block
    if label and not introduced:
        yield _path(headings, ""), label


def _path(headings: dict[int, str], label: str) -> str:
    parts = [*headings.values(), label.replace("**", "").rstrip(":： ")]
    return clip(" › ".join([part for part in parts if part][-2:]), HEADING_LENGTH)


def _unwrapped(text: str) -> Iterator[tuple[str, bool]]:
    """Lines, with those that an editor folded joined again, and whether each is code."""
    block: list[str] = []
    fenced = False
    for row in _COMMENT.sub("", text).splitlines():
        line = squeeze(row)
        folded = block and len(block[-1]) > FRAGMENT and not block[-1].endswith((".", "。", "|", "!", "?"))
        goes_on = folded or row[:1].isspace()
        opens = _ITEM.match(row) or line.startswith(("#", "|", "```", "**")) or not line
        if block and (opens or not goes_on or block[0].startswith("#")):
            yield " ".join(block), False
            block = []
        if line.startswith("```"):
            fenced = not fenced
        elif fenced and line:
            yield line, True
        elif _WORD.search(line):
            block.append(line)
    if block:
        yield " ".join(block), False


def _joined(blocks: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    under, fragments = "", ""
    for heading, block in blocks:
        is_fragment = len(block) < FRAGMENT and not block.endswith((".", "。", "|"))
        if fragments and (heading != under or not is_fragment or len(fragments) + len(block) > LONGEST):
            yield under, fragments
            fragments = ""
        if is_fragment:
            under, fragments = heading, f"{fragments}\n{block}".lstrip()
        else:
            yield from ((heading, piece) for piece in _pieces(block))
    if fragments:
        yield under, fragments


def _pieces(block: str) -> Iterator[str]:
    piece = ""
    for sentence in [block] if len(block) <= LONGEST else sentences(block):
        for part in [sentence] if len(sentence) <= 1.5 * LONGEST else lines(sentence):
            if len(piece) > FRAGMENT and len(piece) + len(part) > LONGEST:
                yield piece
                piece = ""
            piece = f"{piece} {part.strip()}".lstrip()
    if piece:
        yield piece
