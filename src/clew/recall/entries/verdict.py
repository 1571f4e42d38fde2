"""Judging, without a language model, whether the best entry answers. `benchmarks/fit_entries.py` fits the weights."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from clew.recall.entries.question import Question
from clew.recall.entries.ranking import Candidate, Features, fitted, restated, statement, weigh
from clew.recall.entries.siblings import TERSE, is_sibling
from clew.recall.entries.slants import is_slanted

if TYPE_CHECKING:
    from clew.models.encoders import Reranker

Verdict = Literal["sure", "unsure", "absent"]
RESTATED = 0.95  # the chance that a statement answers a question which is made of its own words
BLANK = 2  # terms that such a statement may add
UNSPACED_TERMS = 4  # times as many terms are made of a word in a script without spaces
ADDRESSED = 0.6  # the least chance that the library holds an answer, if a passage has all that it is asked about
DOUBTED = 0.5  # the most chance that a passage is given when a rule speaks against it
UNSUPPORTED = 0.02  # and when it has none of the question's words
READ = 320  # characters of question and passage that the reranker reads, which bounds its time
RIVALS = 10  # best passages, that are looked through for a second answer


class Judgement(NamedTuple):
    verdict: Verdict
    chance: float  # that what is quoted answers


def judge(question: Question, ranked: list[Candidate], chosen: list[Candidate], signals: Features) -> Judgement:
    """`chosen` are the passages that are quoted, and `signals` what the models make of them."""
    model = fitted()["verdict"]["+".join(["words", *sorted(signals)])]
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
    """Three things must hold: the library is on the subject, it states what is asked, and that is what was found."""
    subject, stated, found = (
        1 / (1 + math.exp(-max(weigh(features, model[part]), -30))) for part in ("subject", "stated", "found")
    )
    covered = max(subject * stated, ADDRESSED * features["addressed"])
    return covered, covered * found


def is_plain(question: Question, best: Candidate) -> bool:
    """Whether it is the question itself, with the blank filled in. That needs no model, in a library of any size."""
    return 0 < len(restated(question, best)) <= BLANK * (1 if question.is_english else UNSPACED_TERMS)


def is_doubted(question: Question, ranked: list[Candidate], chosen: list[Candidate]) -> bool:
    """Whether it is of another time, thing or form, or the question fits a different statement as well."""
    best = chosen[0]
    wrong_form = all(candidate.features["wrong_form"] for candidate in chosen)
    if best.passage.former != question.asks_past or wrong_form or is_sibling(question, best):
        return True
    if is_slanted(question, statement(question, best).passage.text):
        return True
    answer = restated(question, best)
    for rival in ranked[:RIVALS] if answer else ():
        other = restated(question, rival) if rival.passage.former == best.passage.former else frozenset()
        # An entry often says one thing twice, so within it only another figure is another answer.
        differs = [term for term in other - answer if rival.passage.ref != best.passage.ref or term[0].isdigit()]
        if differs and len(other) <= len(answer):
            return True
    return False


def evidence(question: Question, ranked: list[Candidate], chosen: list[Candidate]) -> Features:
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


def closeness(chosen: list[Candidate]) -> Features:
    """The best cosine, on a scale that suits the encoder which the weights were fitted for."""
    cosines = [candidate.match.cosine or 0 for candidate in chosen]
    return {} if chosen[0].match.cosine is None else {"cosine": 20 * (max(cosines) - 0.85)}


def relevance(question: Question, chosen: list[Candidate], reranker: "Reranker") -> Features:
    """For when there is no cosine to go by. Beside one, the reranker adds a third to the time and little else."""
    asked = question.text[: READ // 2]
    return {"logit": reranker.score(asked, chosen[0].passage.spoken[: READ - len(asked)]) / 5}
