"""A message of the user's or a system prompt, without what was pasted into it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from clew.ledger.ledger import PASTED_LENGTH
from clew.ledger.prose import SENTENCE_LIMIT
from clew.ledger.voices import asked_in, is_preamble
from clew.trace.step import Step
from clew.words import ends, sentences

MESSAGE_READ = 60_000  # characters at each end of a message; what lies between is a document
SENTENCES_READ = 600

_TAG = re.compile(r"</?[\w-]{1,40}>")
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
    text = ends(asked_in(step), MESSAGE_READ)
    own = list(filter(None, map(str.strip, _TAG.sub("\n", text).splitlines())))[:SENTENCES_READ]
    said = [part for line in own for part in sentences(_MARKUP.sub("", line)) if len(part) <= SENTENCE_LIMIT]
    items = [item[1] for line in own if (item := _LIST_ITEM.match(line)) and len(line) <= SENTENCE_LIMIT]
    is_document = step.role == "user" and sum(map(len, own)) > PASTED_LENGTH and not is_preamble(step.text[:200])
    return Request(step, position, said[:SENTENCES_READ], items, before, is_document)
