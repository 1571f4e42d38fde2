"""Which earlier session a new one goes on with, judged by its first prompt."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from clew.ledger.asks import SHORT_ASK, Ask, read_ask
from clew.ledger.english import NEGATES, WORK_VERBS, any_of
from clew.store.trace import Trace
from clew.words import names, sentences, terms

ON_SUBJECT = 0.6  # share of a prompt's subject that a session must have spoken of
FEW_TERMS = 2  # a subject of no more may be only a turn of phrase
SOME_TERMS = 6  # one of more is a task that is set out in full
GOES_ON = "the prompt goes on with that session"  # stored with a note, and so never reworded
_VERBS = frozenset(terms(WORK_VERBS))  # any task has them
_UNFINISHED = any_of(r"still|yet|fail(?:s|ing)|to ?do|remain\w*|left|next|open|pending|missing|blocked")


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
    worked = [one for one in sessions if one.ending and any(ask.subject or ask.goes_on for ask in _asks(one))]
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


def _asks(session: Session) -> Iterable[Ask]:
    return map(read_ask, session.asks)


def _opening(prompt: str) -> str:
    """Return the first sentence that is more than a greeting."""
    said = sentences(prompt[:SHORT_ASK])
    return next((one for one in said if (ask := read_ask(one)).subject or ask.goes_on), "")
