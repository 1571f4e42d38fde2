"""A message of the user's or a system prompt, without what was pasted into it."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clew.ledger.cues import cues
from clew.ledger.ledger import PASTED_LENGTH
from clew.ledger.prose import SENTENCE_LIMIT, split_code
from clew.ledger.voices import evidence, is_preamble
from clew.trace.step import Step
from clew.words import ends, sentences

MESSAGE_READ = 60_000  # characters at each end of a message; what lies between is a document
SENTENCES_READ = 600

_TAG = re.compile(r"<([A-Za-z][\w-]{0,40})[^<>\n]{0,200}>")
_BINDING_TAG = re.compile(
    r"instruction|rule|system|polic|constraint|guid|important|task|requirement|user|command-args", re.IGNORECASE
)
_INTRODUCES = cues(
    r"says?|said|wrote|reads|pasted|forwarded|sent me|copied|(?:here(?:'s| is| are)|this is|below is|from) "
    r"(?:\S+ ){0,4}(?:logs?|output|e-?mail|readme|docs?|comment|message|article|post|ticket|issue|thread|page|file)"
)
_MARKUP = re.compile(r"^(?:[-*•#]+ |\d{1,2}[.)] |\[[ x]\] )+|\*\*")
_LIST_ITEM = re.compile(r"(?:[-*•]|\d{1,2}[.)]) (.+)")


class Request(NamedTuple):
    step: Step
    position: int
    said: list[str]  # its own sentences
    items: list[str]  # of its lists
    before: Sequence[Step]  # the steps that it may answer or point at
    is_document: bool  # a brief, a plan or a ticket, which is less surely the user's own word

    @property
    def speaker(self) -> str:
        return "the user" if self.step.role == "user" else "the system prompt"


def read_request(step: Step, position: int, before: Sequence[Step]) -> Request:
    text = ends(evidence(step.text), MESSAGE_READ)
    own = list(_own_lines(_without_enclosures(split_code(text)[0])))[:SENTENCES_READ]
    said = [part for line in own for part in sentences(_MARKUP.sub("", line)) if len(part) <= SENTENCE_LIMIT]
    items = [item[1] for line in own if (item := _LIST_ITEM.match(line)) and len(line) <= SENTENCE_LIMIT]
    is_document = step.role == "user" and sum(map(len, own)) > PASTED_LENGTH and not is_preamble(text[:200])
    return Request(step, position, said[:SENTENCES_READ], items, before, is_document)


def _without_enclosures(text: str) -> str:
    """Text in tags such as <issue> or <log> is material, unless the tag says that it instructs."""
    unclosed: set[str] = set()
    kept, start = [], 0
    for tag in _TAG.finditer(text):
        if tag.start() >= start and tag[1] not in unclosed and not _BINDING_TAG.search(tag[1]):
            if (end := text.find(f"</{tag[1]}>", tag.end())) >= 0:
                kept.append(text[start : tag.start()])
                start = end
            elif len(unclosed := unclosed | {tag[1]}) > SENTENCES_READ // 10:
                break  # each search for an end reads all the rest
    return re.sub(r"</?[\w-]{1,40}>", "\n", "\n".join([*kept, text[start:]]))


def _own_lines(text: str) -> Iterator[str]:
    """Without quoted lines, and without the paragraph after one such as "The ticket says:"."""
    pasted = None  # lines of the paste so far
    for line in map(str.strip, text.splitlines()):
        if pasted is not None:
            pasted = pasted + 1 if line else None if pasted else 0
        elif line and not line.startswith((">", "|")):
            lead, colon, rest = line.partition(": ")
            if colon and _INTRODUCES.search(lead[-SENTENCE_LIMIT:]) and not re.search(r"\bI\b", lead):
                line = lead if rest else line
            elif line.endswith(":") and _INTRODUCES.search(line[-SENTENCE_LIMIT:]):
                pasted = 0
            yield line
