"""Choose what to quote of the best entry, and judge without a language model whether it answers."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any, Literal, NamedTuple

from clew.ledger.english import NEGATES, SIBLINGS
from clew.ledger.supersession import are_siblings
from clew.models.encoders import Reranker
from clew.recall.entries.ranking import Question, RankedPassage, light_terms, restated, statement
from clew.recall.ranking import Features, chance_of, fitted, weigh
from clew.store.index import Passage
from clew.words import terms

TERSE = 12  # terms; a passage this short states one thing, so it has no room for a second subject
SHORT_QUESTION = 4  # terms; a longer one nearly always has some that its answer lacks
MOST_MISSING = 2  # terms in which a question may name another thing
Verdict = Literal["sure", "unsure", "absent"]
RESTATED = 0.95  # the chance that a statement answers a question which is made of its own words
BLANK = 2  # terms that such a statement may add
UNSPACED_TERMS = 4  # times as many terms are made of a word in a script without spaces
ADDRESSED = 0.6  # the least chance that the library holds an answer, if a passage has all that it is asked about
DOUBTED = 0.5  # the most chance that a passage is given when a rule speaks against it
UNSUPPORTED = 0.02  # and when it has none of the question's words
READ = 320  # characters of question and passage that the reranker reads, which bounds its time
RIVALS = 10  # best passages, that are looked through for a second answer
LENGTH = 900  # characters; at 500, one answer in fifteen more was just outside the quotation
BEHIND = 6.0  # log odds under the best, beyond which a passage adds only noise
_ASKS_WHO_DOES = re.compile(r"\s*(?:who|what|which \w+) (?!is |was |does |has )(\w+s) (.+)", re.IGNORECASE)
_ASKS_TO_WHOM = re.compile(r"\s*(?:whom?|what|which \w+) do(?:es)? (.+) (\w+)\W*$", re.IGNORECASE)
_PASSIVE = re.compile(r"\w+(?:ed|en) by\b|\w+s with\b")  # "the safe opens with the key" says that the key opens it
_ONCE = re.compile(r"(?<!\bis )(?<!\bare )(?<!\bbe )\bused to \w|~~")
_CONDITION = re.compile(r"\W*(?:if|when|unless) ([^,]+), (.+)", re.IGNORECASE | re.DOTALL)
_ASKS_CONDITION = re.compile(r"\b(?:if|when|unless|happens?)\b", re.IGNORECASE)


class Judgement(NamedTuple):
    verdict: Verdict
    chance: float  # that what is quoted answers


def judge(question: Question, ranked: list[RankedPassage], chosen: list[RankedPassage], signals: Features) -> Judgement:
    """Judge the `chosen` passages, which are those that are quoted. `signals` are what the models make of them."""
    model = fitted(__package__)["verdict"]["+".join(["words", *sorted(signals)])]
    covered, chance = chances(evidence(question, ranked, chosen) | signals, model)
    if not chosen[0].held and "cosine" not in signals:  # it is merely the nearest, by an encoder of unknown scale
        chance = min(chance, UNSUPPORTED)
    if is_plain(question, chosen[0]):
        covered, chance = 1, max(chance, RESTATED, model["sure_from"])
    if covered < model["absent_under"]:
        return Judgement("absent", chance)
    if is_doubted(question, ranked, chosen):
        return Judgement("unsure", min(chance, DOUBTED))
    return Judgement("sure" if chance >= model["sure_from"] else "unsure", min(chance, 0.99))


def chances(features: Features, model: Mapping[str, Any]) -> tuple[float, float]:
    """Return the chance that the library is on the subject and states what is asked, and that this was found too."""
    subject, stated, found = (chance_of(weigh(features, model[part])) for part in ("subject", "stated", "found"))
    covered = max(subject * stated, ADDRESSED * features["addressed"])
    return covered, covered * found


def is_plain(question: Question, best: RankedPassage) -> bool:
    """Return whether it is the question itself, with the blank filled in. That needs no model."""
    return 0 < len(restated(question, best)) <= BLANK * (1 if question.is_english else UNSPACED_TERMS)


def is_doubted(question: Question, ranked: list[RankedPassage], chosen: list[RankedPassage]) -> bool:
    """Return whether it is of another time, thing or form, or the question fits a different statement as well."""
    best = chosen[0]
    wrong_form = all(candidate.features["wrong_form"] for candidate in chosen)
    if best.passage.is_former != question.asks_past or wrong_form or is_sibling(question, best):
        return True
    if is_slanted(question, statement(question, best).passage.text):
        return True
    answer = restated(question, best)
    for rival in ranked[:RIVALS] if answer else ():
        other = restated(question, rival) if rival.passage.is_former == best.passage.is_former else frozenset()
        # An entry often says one thing twice, so within it only another figure is another answer.
        differs = [term for term in other - answer if rival.passage.ref != best.passage.ref or term[0].isdigit()]
        if differs and len(other) <= len(answer):
            return True
    return False


def evidence(question: Question, ranked: list[RankedPassage], chosen: list[RankedPassage]) -> Features:
    best = chosen[0]
    held = frozenset().union(*(candidate.held for candidate in chosen))
    missing = question.firm - held
    terse = sum(len(candidate.order) for candidate in chosen) <= TERSE and len(question.firm & held) > 1
    unsaid = question.firm - best.held - (question.kind if terse else frozenset())  # "which *host*", of one short fact
    total = sum(math.exp(min(candidate.odds - best.odds, 30)) for candidate in ranked)
    return {
        "constant": 1,
        "asked": math.log(max(len(question.order), 1)),  # the longer a question, the less of it any answer repeats
        "matched": math.log(1 + math.fsum(question.weights[term] for term in held)),
        "unknown": question.share(question.unknown),
        "addressed": bool(best.held) and not unsaid and not best.features["wrong_form"],
        "complete": not missing,
        "restated": bool(restated(question, best)),
        "length": math.log(1 + sum(len(candidate.order) for candidate in chosen)) - 3,
        # A question that copies a passage's words is no paraphrase, so a word that is missing is really missing.
        "literal_gap": bool(missing) * (best.features["held"] + best.features["pairs"]),
        "value_gap": bool(missing) and question.asks_value,
        "reworded": math.log(1 + len(set(question.order) - held)),
        "no_focus": question.focus in missing,
        "wrong_form": all(candidate.features["wrong_form"] for candidate in chosen),
        "stated_amiss": statement(question, best).features["wrong_form"],  # a figure in another sentence is no answer
        "firm": math.log(1 + len(question.firm & best.held)),
        "no_name": bool(question.names - best.match.in_entry),
        "sibling": is_sibling(question, best),
        "lead": sum(math.exp(min(candidate.odds - best.odds, 30)) for candidate in chosen) / total,
    }


def closeness(chosen: list[RankedPassage]) -> Features:
    """Return the best cosine, on a scale that suits the encoder which the weights were fitted for."""
    cosines = [candidate.match.cosine or 0 for candidate in chosen]
    return {} if chosen[0].match.cosine is None else {"cosine": 20 * (max(cosines) - 0.85)}


def relevance(question: Question, chosen: list[RankedPassage], reranker: Reranker) -> Features:
    """Rerank, for when there is no cosine to go by. Beside one, it adds a third to the time and little else."""
    asked = question.text[: READ // 2]
    return {"logit": reranker.score(asked, chosen[0].passage.spoken[: READ - len(asked)]) / 5}


def quoted(question: Question, ranked: list[RankedPassage]) -> list[RankedPassage]:
    """Return an entry's best passage, and the next best up to a short answer. None mixes former with current facts."""
    best = ranked[0]
    chosen, said = [best], set(best.order)
    for candidate in ranked[1:]:
        if candidate.odds < best.odds - BEHIND:
            break
        adds = not said.issuperset(candidate.order) and candidate.passage.is_former == best.passage.is_former
        fits = adds and len(shown([*chosen, candidate])) <= LENGTH
        if fits and not (candidate.held < best.held and is_sibling(question, candidate)):
            chosen.append(candidate)
            said.update(candidate.order)
    return chosen


def shown(chosen: list[RankedPassage]) -> str:
    sections = groupby((candidate.passage for candidate in chosen), lambda passage: passage.heading)
    return "\n".join(_section(heading, list(passages)) for heading, passages in sections)


def _section(heading: str, passages: list[Passage]) -> str:
    texts = [passage.text for passage in sorted(passages)]
    text = texts[0].removeprefix("- ") if len(texts) == 1 and "\n" not in texts[0] else "\n".join(texts)
    heading = heading.rpartition(" › ")[2]
    return f"{heading}: {text}" if heading else text


def is_sibling(question: Question, candidate: RankedPassage) -> bool:
    """Return whether it is about another thing than was asked: production's port, and not staging's.

    It errs towards yes, since words cannot tell "billing" for "search" from "deadline" for "timeout".
    """
    best = statement(question, candidate)
    own, labels = set(best.order), best.match.labels
    missing = {term for term in question.firm if not _spellings(term) & (own | labels)}
    if (
        are_siblings(question.firm, own)
        or are_siblings(question.firm, own | labels)
        or question.names - best.match.in_entry
    ):
        return True
    missing -= question.kind
    if not missing or len(missing) > min(len(best.held | question.kind), MOST_MISSING):
        return False  # the question is in other words altogether, and no one of them stands out
    replaced = _is_replaced(missing, question.order, best.order)
    if question.is_english and len(question.firm) > SHORT_QUESTION:
        return replaced and len(missing) == 1
    return replaced or len(own) <= TERSE


def _is_replaced(missing: set[str], asked: tuple[str, ...], stated: list[str]) -> bool:
    """Return whether the passage has another word in a missing one's place, beside the same neighbour."""
    for step in (1, -1):
        neighbours = {then for first, then in pairwise(asked[::step]) if first in missing}
        others = {first for first, then in pairwise(stated[::step]) if then in neighbours}
        if others.difference(asked, light_terms()):
            return True
    return False


@lru_cache(maxsize=1024)
def _spellings(term: str) -> frozenset[str]:
    """Return the terms that name the same thing, as "prod" and "production" do."""
    return next((thing for group in SIBLINGS for thing in group if term in thing), frozenset([term]))


def is_slanted(question: Question, statement: str) -> bool:
    """Return whether it held once, holds on a condition, lacks the question's denial, or swaps its two parties."""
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
    """Return whether the party is on the wrong side of the verb: "Who manages Alice?" wants her after it."""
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
