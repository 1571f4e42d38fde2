"""Checking a model's reply against what it was shown. Each refusal is worded for the model, which may try again."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from clew.errors import BadOutput
from clew.ledger.values import values
from clew.words import clip, sentences, terms

LONGEST = 2000  # characters of an answer
FROM_SOURCES = 0.6  # of the terms that an answer adds to the question; the rest may be its own wording
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_CHOICE = re.compile(r"\bor\b|还是", re.IGNORECASE)
_YES_OR_NO = re.compile(r"(?:yes|no)\b|是|不", re.IGNORECASE)
_ASKS_OPENLY = re.compile(r"\W*(?:what|which|who|whose|where|when|why|how)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Reply:
    answer: str
    refs: list[str]

    @property
    def declines(self) -> bool:
        return self.answer.strip(" .\n").lower() in ("", "unknown")

    @property
    def cited(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(ref.strip(" []") for ref in self.refs))


def check(reply: Reply, question: str, shown: Mapping[str, str]) -> None:
    """`shown` has the text of each ref that the model has seen."""
    if reply.declines:
        return
    if not reply.cited or not shown.keys() >= set(reply.cited):
        # The valid refs are not listed, or a weak model would copy one for an answer that it made up.
        raise BadOutput('copy the whole ref in square brackets above the passage that states it, or answer "unknown"')
    if len(reply.answer) > LONGEST:
        raise BadOutput("the answer is too long; give a few sentences at most")
    answer = reply.answer.strip()
    for ref in reply.cited:
        answer = answer.replace(ref, " ")
    source = "\n".join([question, *reply.cited, *(shown[ref] for ref in reply.cited)])
    known, plain = set(terms(source)), _THOUSANDS.sub("", source.casefold())
    for value in (value for sentence in sentences(answer) for value in values(sentence)):
        if not _occurs(value, plain, known):
            raise BadOutput(f"{clip(value, 80)!r} is not in the passages that you cite")
        known.update(terms(value))
    added = set(terms(answer)) - set(terms(question))
    if not added and not _CHOICE.search(question) and (_ASKS_OPENLY.match(question) or not _YES_OR_NO.match(answer)):
        raise BadOutput("the answer adds nothing to the question")
    if len(added & known) < FROM_SOURCES * len(added):
        raise BadOutput("the passages that you cite do not say that; keep to their words, or cite the one that does")


def _occurs(value: str, source: str, known: set[str]) -> bool:
    """A figure may carry a unit, and a plain name an ending. Neither 543 nor 3.1 is found in 5433 or 3.1.4."""
    if value.isalpha():
        return known.issuperset(terms(value))
    value = _THOUSANDS.sub("", value)
    before = r"(?<!\d)(?<!\d\.)" if value[0].isdigit() else r"(?<![a-z\d_])"
    after = r"(?!\.?\d)" if value[-1].isdigit() else r"(?![a-z\d_])"
    return re.search(before + re.escape(value) + after, source) is not None
