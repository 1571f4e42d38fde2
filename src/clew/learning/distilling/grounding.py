"""Holding a guideline to the steps that it cites. This stops invention, and not misreading."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain

from clew.coach.remedies import remedies, verdict_on
from clew.learning.distilling.pieces import Line
from clew.ledger.attempts import Attempt
from clew.ledger.voices import spoken_in
from clew.trace.step import Step
from clew.words import names, phrases, terms

GROUNDED = 0.4  # of the advice's terms, that the steps must hold; a guideline is more general than they are
FEWEST_TERMS = 2
FROM_TOOL = 1 / 3  # of the advice's terms, that mark it as a tool's if no one else said them
_EXACT = re.compile(r"`([^`]+)`|(?<!\w)(--?[a-z][\w-]*|\d+)")


def is_borne_out(advice: str, cited: Sequence[Line], attempts: Sequence[Attempt]) -> bool:
    """Its names are all in the steps, and so is much of the rest; and what it advises did not simply fail."""
    said, held = set(terms(advice)), _terms(cited)
    if not _exact(advice) <= held or len(said & held) < max(GROUNDED * len(said), FEWEST_TERMS):
        return False
    return all(verdict_on([remedy], attempts) != "misfired" for remedy in remedies(advice))


def is_from_tool(trigger: str, advice: str, cited: Sequence[Line], steps: Iterable[Step]) -> bool:
    """Whether only a tool or a paste gave its substance, or said it first: an agent may repeat what it has read."""
    said = set(terms(advice))
    unspoken = (said & _terms(cited)) - _terms(line for line in cited if line.voice in ("user", "agent"))
    if unspoken & _exact(advice) or len(unspoken) >= FROM_TOOL * len(said):
        return True
    errors = _phrases(" ".join(line.text for line in cited if line.failed))  # which a trigger may well quote
    commands = {tuple(held) for span in re.findall(r"`([^`]+)`", advice) if len(held := terms(span)) > 1}
    wanted = _phrases(advice) | (_phrases(trigger) - errors) | commands
    for is_foreign, words in chain.from_iterable(map(spoken_in, steps)):
        text = f" {' '.join(terms(words))} "
        if (met := {phrase for phrase in wanted if f" {' '.join(phrase)} " in text}) and is_foreign:
            return True
        wanted -= met
    return False


def _exact(advice: str) -> set[str]:
    """The terms of what cannot be paraphrased: commands, options, paths and numbers."""
    return set(terms(" ".join([*names(advice), *map("".join, _EXACT.findall(advice))])))


def _terms(lines: Iterable[Line]) -> set[str]:
    return {term for line in lines for term in terms(line.text)}


def _phrases(text: str) -> set[tuple[str, ...]]:
    return set(phrases(terms(text)))
