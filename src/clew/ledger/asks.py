"""Does an ask set a task, close the conversation, or go on with an earlier session? And with which one?"""

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from clew.decoding import load_toml
from clew.ledger.english import NEGATES, WORK_VERBS, any_of
from clew.store.trace import Trace
from clew.words import UNSPACED, names, sentences, terms

SHORT_ASK = 240  # characters that are read; a longer ask has a subject in any case
ON_SUBJECT = 0.6  # share of a prompt's subject that a session must have spoken of
FEW_TERMS = 2  # a subject of no more may be only a turn of phrase
SOME_TERMS = 6  # one of more is a task that is set out in full
GOES_ON = "the prompt goes on with that session"  # stored with a note, and so never reworded
_VERBS = frozenset(terms(WORK_VERBS))  # any task has them
_UNFINISHED = any_of(r"still|yet|fail(?:s|ing)|to ?do|remain\w*|left|next|open|pending|missing|blocked")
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
    def is_idle(self) -> bool:
        """Whether it asks for nothing, like a greeting."""
        return not (self.subject or self.goes_on)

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


class Session(NamedTuple):
    run: str
    asks: Sequence[str]  # the user's latest
    ending: Sequence[str]  # the agent's last passages


class Resumed(NamedTuple):
    run: str
    is_sure: bool


def continued(trace: Trace) -> str:
    """Return the ref of another session's task, if a run was taken to go on with it."""
    reasons = (reason for note in trace.briefs.values() for reason in note.reasons)
    return next((reason.ref for reason in reasons if reason.why == GOES_ON), "")


def may_resume(prompt: str) -> bool:
    """Return whether a prompt is worth comparing with earlier sessions. A long one sets a task, unless it opens so."""
    ask = read_ask(prompt if len(prompt) <= SHORT_ASK else _opening(prompt))
    return ask.goes_on or (len(prompt) <= SHORT_ASK and bool(ask.subject))


def resumed(prompt: str, sessions: Iterable[Session]) -> Resumed | None:
    """Return the session that a prompt goes on with, among some that are given newest first."""
    worked = [one for one in sessions if one.ending and not all(read_ask(ask).is_idle for ask in one.asks)]
    if not worked or not may_resume(prompt):
        return None
    opening, latest = read_ask(_opening(prompt)), worked[0].run
    ask = read_ask(prompt) if len(prompt) <= SHORT_ASK else opening
    # Of two sessions on the subject, the later knows more.
    for session in worked if ask.leads or "past" in ask.classes else ():
        if _is_about(ask, [*session.asks, *session.ending]):
            return Resumed(session.run, True)
    if any(one.goes_on and not one.subject for one in (opening, ask)):
        return Resumed(latest, True)
    for session in worked if len(ask.subject - _VERBS) >= FEW_TERMS else ():
        if _is_about(ask, filter(_is_unfinished, session.ending)):
            return Resumed(session.run, len(ask.subject) <= SOME_TERMS)
    return Resumed(latest, False) if _is_in_doubt(prompt, ask) or _is_in_doubt(_opening(prompt), opening) else None


def _is_in_doubt(text: str, ask: Ask) -> bool:
    """Return whether it speaks of going on and of little else, or is short and in a language that is not known."""
    if names(text):
        return False
    if "onward" in ask.classes and ("past" in ask.classes or len(ask.subject) <= FEW_TERMS):
        return True
    is_foreign = any(letter.isalpha() and not letter.isascii() for letter in text)
    return is_foreign and not ask.classes - {"onward", "past"} and len(ask.subject) <= SOME_TERMS


def _is_about(ask: Ask, texts: Iterable[str]) -> bool:
    subject = ask.subject - _VERBS
    return bool(subject) and len(subject.intersection(terms("\n".join(texts)))) >= ON_SUBJECT * len(subject)


def _is_unfinished(passage: str) -> bool:
    return bool(_UNFINISHED.search(passage) or NEGATES.search(passage))


def _opening(prompt: str) -> str:
    """Return the first sentence that is more than a greeting."""
    said = sentences(prompt[:SHORT_ASK])
    return next((one for one in said if not read_ask(one).is_idle), "")
