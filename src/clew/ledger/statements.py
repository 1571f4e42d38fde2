"""Finding the asks, corrections, decisions and facts in what was said."""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from clew.bounded import LatestByTerm
from clew.ledger.english import AGREES, FRAMING, INVITES, any_of
from clew.ledger.observation import Kind
from clew.words import clip, names, sentences, terms

SENTENCE_LIMIT = 320  # characters of one statement
CORRECTION_LEAD = 120  # characters; a correction says early on that it is one
FEWEST_WORDS, FEWEST_WORDS_UNFINISHED = 2, 6  # outside code; with no full stop, a short line is a label
FULL_TERMS = 6  # in a passage that says something whole
STATEMENTS_PER_STEP = 5  # a long deliberation would otherwise flood the ledger with second thoughts


_FENCED = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_CODE = re.compile(r"`[^`]*`")
_PLAIN_WORD = re.compile(r"\b[A-Za-z]+\b")
_LEAD_IN = re.compile(
    r"^(?:THOUGHT:|[-*#>]+ |\d+[.)] |\s|(?:wait|okay|ok|so|also|good|great|perfect|ah|oh|hmm|by the way|btw|fyi"
    r"|heads up|for (?:the record|reference)|just so you know|to be clear|one more thing)[,!.:] )+",
    re.IGNORECASE,
)
_CORRECTION = any_of(
    r"^no|^nope|^stop|^wait|actually|instead|wrong|not what|I meant"
    r"|revert|undo|correction|change of plans?|scra(?:tch|p) that"
)
_DECISION = any_of(
    r"decided|decision|chose|settled on|going with|us(?:e|ing) .{1,60} (?:instead of|rather than)"
    r"|the (?:fix|plan|solution|approach) is"
    r"|(?:I|we)(?:'ll| will| should) (?:use|go with|switch|keep|stick|drop|skip|leave|avoid|treat|change|modify|revert)"
    r"|let's (?:use|go with|switch|keep|stick|drop)|switch(?:ed|ing) to"
)
_NARRATION = any_of(
    r"let me|let's|let us|I'll|I will|I need|I should|I want|I'm going|I am going|we need|now I|next,? I|I can now"
    r"|^(?:now )?(?:running|checking|reading|looking)"
)
_INTENDS = any_of(r"let me(?! know)|let's|(?:I|we)(?:'ll| will| need to| should| am going to|'m going to)")
_OFFERS = any_of(r"(?:want|like) me to|(?:shall|should) I")
_OFFERING = frozenset(terms("want like shall"))
_COURTESY = any_of(r"anything else")
_ANSWERS = any_of(
    r"^no|nope|nah|yes|yeah|don't|let's|option|both|first|second|go (?:ahead|with|for)|do (?:it|that|this)"
)
_FINDING = any_of(
    r"because|cause[sd]?|found|turns out|confirm(?:s|ed)|means|the (?:problem|issue|bug|reason|answer)|due to"
    r"|only|never|requires?|must|note|finding|important|fixed"
)
_REASONS = any_of(r"because|since|so that|instead|rather than|,? but|, so")
_SETBACK = any_of(
    r"fail(?:s|ed|ing)|(?:does|did|is|was)(?:n't| not)|cannot|can't|ruled? out|still|remain(?:s|ing)|not yet"
)
_OPEN = any_of(
    r"remain(?:s|ing)|not yet|yet to|still (?:need|needs|open|to|fail\w*|missing)|to-?dos?|follow-ups?|next steps?"
    r"|pending|outstanding|unresolved|open (?:questions?|issues?|items?)|out of scope|limitations?|caveats?|gaps?"
    r"|defer(?:red)?|postponed?|for (?:now|later)|left (?:as|to|for|out|alone)|separate (?:PR|change|issue|ticket)"
    r"|(?:have|has|did)(?:n't| not) (?:been |yet )?(?:\w+ed|run|done|fix|test|touch|change|address)"
    r"|un(?:tested|verified)"
)
_SPELT_OUT = re.compile(r"`[^`]{1,200}`|\S{0,200}/\S{1,200}")
_NUMBER = re.compile(r"(?<!^)\b\d")
_FILLER = re.compile(r"^(?:THOUGHT: *|(?:okay|ok|good|great|perfect|excellent|ah|oh|hmm|alright)[,!.:](?: +|$))+", re.I)
_HEDGE = any_of(r"maybe|perhaps|might|probably|if|would|could|seems?")
_HEADING = re.compile(r"#+ |(?:[-*] |\d+[.)] )?\*\*[^*]*\*\*:?$")
_ANNOUNCES = any_of(
    r"^(?:I )?(?:found|see|fixed|spotted)(?: [a-z]+){1,5} (?:issue|problem|bug|error)s?(?=[.!]| during)"
)
_LEANS_ON_CONTEXT = any_of(r"^(?:this|that|its?|these|those|they|and|but|then|here)")


class Statement(NamedTuple):
    kind: Kind
    text: str
    weight: float


def split_code(text: str) -> tuple[str, str]:
    """Return a message's prose, and what stands in its fenced blocks."""
    return _FENCED.sub("\n", text), "\n".join(_FENCED.findall(text))


def ask_kind(text: str) -> Kind:
    return "correction" if _CORRECTION.search(text[:CORRECTION_LEAD]) else "ask"


def without_headings(prose: str) -> str:
    return "\n".join(line for line in prose.splitlines() if not _HEADING.match(line.strip()))


def question_put(prose: str) -> str:
    """Return the last thing that a reply asks of the user, if it asks anything."""
    asking = (
        said for said in reversed(sentences(prose)) if said.rstrip("*").endswith(("?", "？")) or INVITES.search(said)
    )
    return next(asking, "").replace("**", "")


def offer_in(said: list[str]) -> str:
    """Return the question with which a reply ends, if it offers a piece of work. "This" comes with what it means."""
    if not said or not _OFFERS.search(said[-1]) or not said[-1].rstrip("*").endswith("?") or _COURTESY.search(said[-1]):
        return ""
    return " ".join(said[-1 - (len(terms(said[-1])) < FULL_TERMS) :]).replace("**", "")


def is_reply(ask: str) -> bool:
    """Return whether the user's words may answer any question: a yes, a no, a choice, or "that"."""
    return bool(AGREES.search(ask) or _ANSWERS.search(ask[:CORRECTION_LEAD])) or len(terms(ask)) < FEWEST_WORDS + 2


def takes_up(ask: str, question: frozenset[str]) -> bool:
    """Return whether the user's words bear on the terms of a question."""
    return len((question - FRAMING - _OFFERING) & set(terms(ask[: 4 * SENTENCE_LIMIT]))) >= min(2, len(question) // 4)


def intent_in(said: list[str]) -> str:
    """Return the last sentence in which the agent says what it will do."""
    return next((sentence for sentence in reversed(said) if _INTENDS.search(sentence)), "")


def plain_sentences(prose: str) -> Iterator[str]:
    for sentence in sentences(prose):
        yield _LEAD_IN.sub("", clip(sentence, SENTENCE_LIMIT))


def statements(said: list[str]) -> list[tuple[int, Statement]]:
    """Return the weightiest decisions and facts among the agent's sentences, each with its place, in order."""
    found = [(i, statement) for i, sentence in enumerate(said) if (statement := _statement(sentence))]
    return sorted(sorted(found, key=lambda pair: -pair[1].weight)[:STATEMENTS_PER_STEP])


def _statement(sentence: str) -> Statement | None:
    if sentence.endswith(("?", ":", ":**", "？", "：")) or sentence.startswith("|") or len(terms(sentence)) < 3:
        return None
    decided = _DECISION.search(sentence) is not None
    if not decided and (_NARRATION.search(sentence) or _ANNOUNCES.search(sentence) or _is_scrap(sentence)):
        return None
    weight = 1.5 if decided else 1.0
    weight *= 1.8 if _FINDING.search(sentence) else 1
    weight *= 1.3 if names(sentence) else 1
    weight *= 0.5 if _HEDGE.search(sentence) else 1
    weight *= 0.6 if _LEANS_ON_CONTEXT.search(sentence) else 1
    weight *= 1 if _is_finished(sentence) else 0.4
    return Statement("decision" if decided else "fact", sentence, weight)


def without_lead_in(sentence: str) -> str:
    return _FILLER.sub("", sentence)


def narrates(sentence: str) -> bool:
    """Whether a sentence only says what the agent is about to do."""
    return bool(_NARRATION.search(sentence)) and not (_DECISION.search(sentence) or _REASONS.search(sentence))


def leans_on_context(sentence: str) -> bool:
    return _LEANS_ON_CONTEXT.search(sentence) is not None


def weigh(passage: str, *, listed: bool) -> tuple[Kind, float]:
    """Return a passage's kind, and how strongly its wording marks it as worth keeping. A `listed` one may be brief."""
    decided, named = _DECISION.search(passage) is not None, names(passage)
    said = len(set(terms(_SPELT_OUT.sub(" ", passage))))  # a path alone says nothing, however many words it has
    weight = min((said + min(len(named), said - 1, 2)) / (FULL_TERMS - listed), 1) ** 2
    weight = max(weight, 0.1) * (1.2 if named or _NUMBER.search(passage) else 1)
    if not listed and narrates(passage) and not is_open(passage):
        return "fact", 0.25 * weight
    weight *= 1.4 if decided else 1
    weight *= 1.4 if _FINDING.search(passage) or _SETBACK.search(passage) else 1
    weight *= 0.6 if passage.endswith("?") else 1  # the user's reply, or the status, quotes a question that matters
    weight *= 0.8 if _HEDGE.search(passage) else 1
    return "decision" if decided else "fact", weight


def is_open(passage: str) -> bool:
    """Whether a passage speaks of work that is left or put off."""
    return _OPEN.search(passage) is not None


def _is_finished(sentence: str) -> bool:
    return sentence.rstrip("*\"')").endswith((".", "!", "。", "！", "…"))


def _is_scrap(sentence: str) -> bool:
    """Return whether it is a label, an item or a bit of output, which says nothing away from its place."""
    words = _PLAIN_WORD.findall(_CODE.sub("", sentence))
    return sentence.isascii() and len(words) < (FEWEST_WORDS if _is_finished(sentence) else FEWEST_WORDS_UNFINISHED)


PER_TERM = 48  # the latest; rare terms find a remark, and the cap keeps the cost of a search flat
PER_STEP = 40  # a longer message is a deliberation or a document
_WONDERS = any_of(
    r"^(?:if|when|unless|suppose)|whether|maybe|perhaps|might|(?:let me|let's|I'll|need to) (?:check|look|see|verify)",
    "[?？]$",
)
_REQUESTS = any_of(r"(?:can|could|would) (?:you|we) (?!tell|remind|check|confirm)\w+")  # a question in form alone


class Remark(NamedTuple):
    ref: str
    position: int
    by_user: bool
    text: str
    before: str = ""  # its neighbours in the paragraph, which may name its subject or give the new value
    after: str = ""

    @property
    def in_context(self) -> str:
        return " ".join(filter(None, (self.before, self.text, self.after)))


class Remarks:
    def __init__(self) -> None:
        self.said_in: defaultdict[str, list[Remark]] = defaultdict(list)
        self._holders: LatestByTerm[Remark] = LatestByTerm(PER_TERM)

    def add(self, prose: str, ref: str, position: int, *, by_user: bool) -> None:
        paragraphs = (["", *sentences(line), ""] for line in prose.splitlines())
        in_turn = (trio for said in paragraphs for trio in zip(said, said[1:], said[2:], strict=False))
        for before, text, after in islice(in_turn, PER_STEP):
            if len(text) <= SENTENCE_LIMIT and (not _WONDERS.search(text) or (by_user and _REQUESTS.search(text))):
                before, after = (side if len(side) <= SENTENCE_LIMIT else "" for side in (before, after))
                self.said_in[ref].append(remark := Remark(ref, position, by_user, text, before, after))
                self._holders.add(remark, {*terms(text), *terms(before)})

    def steps_with(self, term: str) -> int:
        return len({remark.position for remark in self._holders[term]})

    def nearest(self, words: Iterable[str], rarity: Callable[[str], float], steps: range, count: int) -> list[Remark]:
        """Return the remarks of these steps that share the most with the words, rare ones counting more."""
        shared: defaultdict[Remark, float] = defaultdict(float)
        for term in sorted(words):
            weight = rarity(term)
            for remark in self._holders[term]:
                if remark.position in steps:
                    shared[remark] += weight
        return heapq.nlargest(count, shared, key=lambda remark: (shared[remark], remark.position))
