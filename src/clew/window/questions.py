"""What the newest messages ask of memory."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clew.ledger.speakers import evidence_in, voice
from clew.ledger.statements import plain_sentences, split_code
from clew.store.step import Step
from clew.words import terms

AT_ONCE = 3  # the last ones
SHORT_MESSAGE = 400  # characters; such a message of the user's is a query as it stands
_LOOKS_BACK = re.compile(
    r"\b(earlier|previously|recall|remember|remind( me)?|forg[eo]t|what (was|were|did)|which(?= \w+ (was|did))"
    r"|(I|we|you) (decided?|chose|found|noted|agreed?|said|settled?))\b|之前|记得",
    re.IGNORECASE,
)
_ASKS_FACT = re.compile(r"\b(what|which|why|where|when|who|how (many|much|did|was))\b|什么|哪|多少|谁", re.IGNORECASE)
_ASKS_HELP = re.compile(
    r"\b(should|would|will|(can|could|do) I|(can|could) you(?! (recall|remind|remember)))\b", re.IGNORECASE
)


class MemoryQuestion(NamedTuple):
    text: str
    direct: bool  # the user put it as a question; the rest are requests, and the agent thinking aloud

    @property
    def subject(self) -> str:
        """Its words without those that only say that it looks back."""
        return _LOOKS_BACK.sub(" ", self.text)

    @property
    def factual(self) -> bool:
        """Whether the user asks what is or was so, and not for help or advice."""
        asks = _ASKS_FACT.search(self.text) or _LOOKS_BACK.search(self.text)
        return self.direct and bool(asks) and not _ASKS_HELP.search(self.text)


def questions(exchange: Sequence[Step]) -> list[MemoryQuestion]:
    return list(dict.fromkeys(_questions(exchange)))[-AT_ONCE:]


def _questions(exchange: Sequence[Step]) -> Iterator[MemoryQuestion]:
    for step in exchange:
        speaker = voice(step)
        # A reply that hands over to the user asks them, and not memory.
        if speaker == "tool" or (speaker == "agent" and voice(exchange[-1]) != "tool"):
            continue
        prose = split_code(evidence_in(step))[0].strip()
        said = list(plain_sentences(prose))
        open_ended = said if speaker == "user" else said[-2:]  # the agent went on to answer its earlier ones
        asked = [
            text for text in said if _LOOKS_BACK.search(text) or (text.endswith(("?", "？")) and text in open_ended)
        ]
        found = [MemoryQuestion(text, speaker == "user") for text in asked]
        if speaker == "user" and len(asked) < len(said) and (len(prose) <= SHORT_MESSAGE or not asked):
            found.insert(0, MemoryQuestion(prose if len(prose) <= SHORT_MESSAGE else said[0], False))
        for question in found:
            if len(terms(question.subject)) >= (1 if question.direct else 2):
                yield question
