"""Does an ask set a task, go on with one, or close the conversation? What is left of it without `asks.toml` says."""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from clew.decoding import load_toml
from clew.words import UNSPACED, terms

SHORT_ASK = 240  # characters that are read; a longer ask has a subject in any case
_CLASSES = ("farewell", "thanks", "onward", "past", "filler")
_AGREES = re.compile(r"\W*(?:yes|yep|yeah|sure)\b", re.IGNORECASE)


class Ask(NamedTuple):
    subject: frozenset[str]  # its terms, but for those that any prompt may have
    classes: frozenset[str]  # of those others
    leads: bool  # a word for going on stands where an order does, unlike in "upgrade to Next 15"

    @property
    def goes_on(self) -> bool:
        """Whether it speaks of going on, or of an earlier session."""
        return not (self.classes.isdisjoint(("onward", "past")) or self.closes)

    @property
    def closes(self) -> bool:
        """Whether it only thanks, or says goodbye."""
        return not self.subject and ("farewell" in self.classes or self.classes - {"filler"} == {"thanks"})


@lru_cache(maxsize=512)
def read_ask(text: str) -> Ask:
    """Return an ask's reading, in the language that leaves the least of it unexplained."""
    said = text[:SHORT_ASK].lower()
    readings = (_read(said, language) for language in _vocabularies())
    best = min(filter(None, readings), key=lambda one: len(one.subject))
    return best._replace(classes=best.classes - {"thanks"}) if _AGREES.match(said) else best  # "yes, thanks"


def _read(said: str, language: str) -> Ask | None:
    """Return the reading in one language, unless a single word is all that shows it: "suite" is English too."""
    words = _vocabularies()[language]
    found, subject = list(words.finditer(said)), frozenset(terms(words.sub(" ", said)))
    onward = next((one.start() for one in found if one.lastgroup == "onward"), None)
    if language == "en":
        leads = onward is not None and not terms(words.sub(" ", said[:onward]))
    elif subject and sum(bool(terms(one[0])) for one in found) < (2 if said.isascii() else 1):
        return None
    else:
        leads = onward is not None  # many languages put the verb last
    return Ask(subject, frozenset(str(one.lastgroup) for one in found), leads)


@cache
def _vocabularies() -> dict[str, re.Pattern[str]]:
    table = load_toml(Path(__file__).with_name("asks.toml").read_bytes())
    return {
        language: re.compile("|".join(f"(?P<{name}>{_any_word(words[name])})" for name in _CLASSES))
        for language, words in table.items()
    }


def _any_word(words: str) -> str:
    """Return a pattern for these words. A part of a name, as in `resume.go` or `--continue`, is none of them."""
    pattern = "|".join(sorted(words.split(), key=len, reverse=True)).replace("*", r"\w*").replace("_", " ")
    return pattern if re.match(f"[{UNSPACED}]", words) else rf"(?<![\w`/])(?<!--)(?:{pattern})(?![\w`/(]|\.\w)"
