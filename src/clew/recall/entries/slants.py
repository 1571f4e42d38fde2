"""Noticing that a statement has a question's words and says something else with them."""

import re

from clew.ledger.cues import NEGATES
from clew.recall.entries.question import Question
from clew.words import terms

_ASKS_WHO_DOES = re.compile(r"\s*(?:who|what|which \w+) (?!is |was |does |has )(\w+s) (.+)", re.IGNORECASE)
_ASKS_TO_WHOM = re.compile(r"\s*(?:whom?|what|which \w+) do(?:es)? (.+) (\w+)\W*$", re.IGNORECASE)
_PASSIVE = re.compile(r"\w+(?:ed|en) by\b|\w+s with\b")  # "the door opens with the key" says that the key opens it
_ONCE = re.compile(r"(?<!\bis )(?<!\bare )(?<!\bbe )\bused to \w|~~")
_CONDITION = re.compile(r"\W*(?:if|when|unless) ([^,]+), (.+)", re.IGNORECASE | re.DOTALL)
_ASKS_CONDITION = re.compile(r"\b(?:if|when|unless|happens?)\b", re.IGNORECASE)


def is_slanted(question: Question, statement: str) -> bool:
    """It held once, holds only on a condition, lacks the question's denial, or has its two parties swapped."""
    if not question.asks_value:
        return False
    if _ONCE.search(statement) and not question.asks_past and "used to" not in question.text:
        return True
    if NEGATES.search(question.text) and not NEGATES.search(statement) and question.firm <= set(terms(statement)):
        return True
    if (parts := _CONDITION.match(statement)) and not _ASKS_CONDITION.search(question.text):
        return bool(question.firm.intersection(terms(parts[1])).difference(terms(parts[2])))
    return not _PASSIVE.search(statement) and _is_reversed(question.text, terms(statement))


def _is_reversed(question: str, stated: list[str]) -> bool:
    """ "Who manages Alice?" wants her after the verb, and "Whom does Alice manage?" before it."""
    if asked := _ASKS_WHO_DOES.match(question):
        verb, party, side = terms(asked[1]), terms(asked[2]), 1
    elif asked := _ASKS_TO_WHOM.match(question):
        verb, party, side = terms(asked[2]), terms(asked[1]), 0
    else:
        return False
    if not (verb and party) or verb[0] not in stated:
        return False
    at = stated.index(verb[0])
    sides = stated[:at], stated[at + 1 :]
    return all(sides) and party[0] in sides[1 - side] and party[0] not in sides[side]
