"""What the agent has said, in passages that can each be shown or left out without losing their subject."""

import heapq
import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Literal, NamedTuple

from clew.ledger.observation import Kind, Observation
from clew.ledger.statements import is_open, leans_on_context, narrates, weigh, without_lead_in
from clew.words import clip, ends, names, sentences, squeeze, terms

PASSAGES_KEPT = 500  # the weightiest for their age; a bound on the cost of a cut. Recall still finds the others
PASSAGES_READ, LAST_READ = 120, 30  # from the start of one reply, and from its end, where it concludes
ENDS_READ = 30_000  # characters at each end of a reply
PASSAGE_LENGTH, LONGEST = 180, 600  # characters at which a passage may end, and at which it is clipped
CODE_LINES = 4  # of a fenced block that is short enough to be a command or a value
DILUTION = 1500  # characters of a reply in mid-work at which each passage counts less: it is thinking aloud
ANSWER_WEIGHT, OPENING_WEIGHT = 1.5, 1.5  # for a reply that ends a turn, and again for its first passage
FORM_WEIGHTS, LEAD_IN_WEIGHT = {"heading": 0.75, "code": 0.3}, 0.4  # these say little without what is around them
OPEN_WEIGHT = 1.6  # for work that is left, which nothing but the prose may tell
DETAIL_WEIGHT, LEAST_DETAIL, NESTED_WEIGHT = 0.92, 0.6, 0.8  # for each passage under one lead; at least; a nested item
REPORT_WEIGHT = 0.7  # for a subagent's report, since the agent goes on to say what matters in it
HALF_LIFE = 400  # steps after which a passage is half as likely to be kept

# Depths. A heading's is its level; a list item's grows with its indent.
_BOLD, _PROSE, _LIST, _HEADER, _ROW = 7, 8, 9, 100, 101
_LEADS = 3  # passages in a chain, each of which needs the one before
Form = Literal["heading", "row", "item", "code", "prose"]
_BLOCK = re.compile(r"^[ \t]*(`{3,}+|~{3,}+)[^\n`]*+\n(?P<code>.*?)(?:^[ \t]*\1|\Z)|[^\n]+", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(r"#{1,6} (.+)|\*\*([^*]+?):?\*\*:?")
_ITEM = re.compile(r"(?:[-*•]|\d{1,3}[.)]) ")
_RULE = re.compile(r"[-=*_|: ]*")
_EMPHASIS = re.compile(r"(?<![\w/*])\*\*(?=\S)(.{1,200}?)(?<=\S)\*\*(?![\w/*])")


class _Piece(NamedTuple):
    form: Form
    text: str
    depth: int  # it belongs under the latest piece of less depth that introduces others
    inline: bool = False

    @property
    def introduces(self) -> bool:
        return self.form in ("heading", "item") or self.text.endswith((":", "："))


class Story:
    def __init__(self) -> None:
        self.passages: list[Observation] = []  # oldest first
        self.answers: dict[str, Observation] = {}  # by an ask's ref, the opening of the reply that ended its turn
        self.told = 0  # characters of the replies that ended a turn, and so were meant to be read
        self._previous: Observation | None = None

    @property
    def latest(self) -> int:
        """The position of the latest reply that said anything."""
        return self._previous.position if self._previous else 0

    def add(
        self, text: str, ref: str, position: int, *, answering: str | None, report_of: Observation | None = None
    ) -> None:
        """Take in a reply. `answering` is the ref of the latest ask, if the reply makes no call and so ends a turn.

        A subagent's report comes with its call, and is then quoted as a tool's output is.
        """
        weight = 1 / math.sqrt(1 + len(text) / DILUTION) if answering is None else ANSWER_WEIGHT
        weight *= REPORT_WEIGHT if report_of else 1
        previous = None if report_of else self._previous
        above: list[tuple[int, Observation]] = []
        opened, detail = answering is None, 0
        self.told += 0 if answering is None else len(text)
        for line, piece in _both_ends(text):
            if previous and previous.ref == ref and line > previous.line + 1:
                above, previous = [], None  # what it leans on may be among the pieces passed over
            above = [(depth, lead) for depth, lead in above if depth < piece.depth]
            lead = above[-1][1] if above else None
            if piece.form == "prose" and leans_on_context(piece.text):
                lead = previous
            # People put the gist first, so what follows it under one heading is detail.
            detail = detail + (previous.weight > weight / 2) if lead and previous and previous.lead is lead else 0
            kind, own = _weighed(piece, lead, detail)
            opens = not opened and not piece.text.endswith(":") and not narrates(piece.text)
            own *= weight * (OPENING_WEIGHT if opens else 1)
            named, about = frozenset(names(piece.text)), frozenset(terms(piece.text))
            passage = Observation(
                kind,
                piece.text,
                ref,
                position,
                named,
                about,
                own,
                report_of,
                line,
                lead=_near(lead),
                inline=piece.inline,
            )
            if opens and answering is not None:
                self.answers[answering], opened = passage, True
            if piece.introduces or (piece.form == "row" and piece.depth < _ROW):
                above.append((piece.depth, passage))
            self.passages.append(passage)
            previous = passage
        self._previous = self._previous if report_of else previous
        if len(self.passages) > 1.5 * PASSAGES_KEPT:
            kept = heapq.nlargest(PASSAGES_KEPT, self.passages, key=lambda one: _fading(one, position))
            self.passages = sorted(kept, key=lambda one: (one.position, one.line))


def _weighed(piece: _Piece, lead: Observation | None, detail: int) -> tuple[Kind, float]:
    """Return a piece's kind, and its weight by its wording, its form, and how far down under its lead it stands."""
    kind, weight = weigh(piece.text, listed=piece.form != "prose")
    weight *= FORM_WEIGHTS.get(piece.form, LEAD_IN_WEIGHT if piece.text.endswith(":") else 1)
    weight *= OPEN_WEIGHT if any(is_open(one.text) for one in (piece, lead) if one) else 1
    weight *= max(DETAIL_WEIGHT**detail, LEAST_DETAIL) * (NESTED_WEIGHT if piece.text.startswith(" ") else 1)
    return kind, weight


def _near(lead: Observation | None) -> Observation | None:
    """Return a lead, without its own if they are so many that the chain would hold a whole deliberation."""
    return lead if lead is None or len(lead.with_leads) <= _LEADS else replace(lead, lead=None)


def _fading(passage: Observation, now: int) -> float:
    return passage.weight / (1 + (now - passage.position) / HALF_LIFE)


def _both_ends(text: str) -> list[tuple[int, _Piece]]:
    pieces = enumerate(_pieces(ends(text, ENDS_READ)))
    return [*islice(pieces, PASSAGES_READ), *deque(pieces, LAST_READ)]


def _pieces(text: str) -> Iterator[_Piece]:
    in_table = False
    for block in _BLOCK.finditer(text):
        line = block[0].strip()
        if block["code"] is not None:
            if 0 < len(code := block["code"].strip().splitlines()) <= CODE_LINES:
                yield _Piece("code", f"```{clip(' ⏎ '.join(map(squeeze, code)), LONGEST // 2)}```", _ROW)
        elif _RULE.fullmatch(line):
            continue
        elif heading := _HEADING.fullmatch(line):
            level = line.index(" ") if heading[1] else _BOLD
            yield _Piece("heading", f"{_plain(heading[1] or heading[2]).rstrip(':')}:", level)
        elif line.startswith("|"):
            yield _Piece("row", _plain(line), _ROW if in_table else _HEADER)
        elif _ITEM.match(line):
            indent = min(len(block[0]) - len(block[0].lstrip()), 40)
            yield _Piece("item", "  " * bool(indent) + _plain(line), _LIST + indent)
        else:
            groups = enumerate(_groups(line))
            yield from (_Piece("prose", _plain(said), _PROSE, inline=i > 0) for i, said in groups)
        in_table = line.startswith("|")


def _groups(paragraph: str) -> Iterator[str]:
    """Join sentences into passages. Words on what the agent is about to do stand apart from what it has found."""
    group = ""
    for sentence in filter(None, map(without_lead_in, sentences(paragraph))):
        is_long = len(group) > (LONGEST // 2 if leans_on_context(sentence) else PASSAGE_LENGTH)
        if group and (is_long or narrates(sentence) != narrates(group)):
            yield group
            group = ""
        group = f"{group} {sentence}".lstrip()
    yield from filter(None, [group])


def _plain(text: str) -> str:
    return clip(squeeze(_EMPHASIS.sub(r"\1", text[: 2 * LONGEST])), LONGEST)
