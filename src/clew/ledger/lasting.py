"""Which of the user's sentences may still hold in another run: rules, preferences, and how the project is."""

import re
from enum import IntEnum
from functools import lru_cache

from clew.ledger.cues import cues
from clew.ledger.ledger import PASTED_LENGTH
from clew.ledger.prose import SENTENCE_LIMIT, plain_sentences
from clew.ledger.voices import own_words_in
from clew.words import clip, sentences, terms

SHORT_MESSAGE = 400  # characters; the facts in a longer one are mostly a report or a review of the work at hand
LONGEST_HEADING, LONGEST_ASIDE = 8, 4  # words of a line that only announces the next, with a colon and without
FEWEST_TERMS, LONGEST_FACT = 3, 14  # terms and words; less is a report ("CI is red"), and more is an argument
OWN_SENTENCES = 3  # at each end of a long message; what lies between is mostly pasted
MESSAGES_KEPT = 8192  # readings, as every prompt goes through the same earlier messages


class Firmness(IntEnum):
    REMARK = 0  # anything else that may be a statement; it is told only on its subject
    LIKELY = 1  # a ban, a wish or a fact
    SURE = 2  # its wording says that it is meant to last


_NOT_PROSE = re.compile(r'^\W*[\[(]|\\n|:=|\w\("|\.\w+:\d|[{};]$')
_ASKS = cues(r"^(?:can|could|would|will|do|does|did|should|is|are) (?:you|we|I|it|there)", "[?？]$")
_ORDERS = cues(r"^(?:can|could|would|will) you (?:please )?(?:always|never|stop|remember to)")
_COURTESY = re.compile(
    r"^(?:(?:please|pls|and|but|just|oh|hey|hi|no(?=[,.!]| (?:don|we|I))|nope|also|actually|sorry"
    r"|thanks|again|note|important|nb"
    r"|in (?:this|our) \w+)[,:!.]? )+",
    re.IGNORECASE,
)
_ANNOUNCED = cues(
    r"from (?:now|here) on|going forward|in (?:the )?future(?! \w+s\b)|for (?:the )?future|next time"
    r"|as a (?:general )?rule"
    r"|(?<!I )(?<!n't )(?<!you )remember|(?:keep|bear) in mind|don't forget|for the record|for reference|fyi|heads.up"
    r"|(?:just )?so you know|(?:house|ground|team|new|one|general) rules?|(?:rule|convention|policy|reminder)(?=:)"
    r"|(?:our|the team's|company|by) (?:convention|policy|rule|standard)s?|under no circumstances|off.limits",
    "以后|今后|记住|一律|永远|总是",
)
_HABIT = cues(
    r"^(?:always|never|don't ever|do not ever|prefer|whenever|every time|each time)"
    r"|(?:you|we|must|should|to|and|so|but) (?:always|never)|(?<=[,;:–—-] )(?:always|never)"
    r"|(?:I|we)(?:'d| would| really| much| generally| usually)* (?:prefer|hate|dislike|like (?:my|our|it when)|rather)"
    r"|we (?:only |don't |do not |no longer )?(?:use|deploy|keep|write|follow|support|target|name|allow|squash|release)"
    r"|(?:this|our) (?:repo|repository|project|codebase|team|company) (?:uses|follows|requires|is|has|only|runs)"
    r"|(?:stop|quit) \w+ing|my name is|call me|(?:ask|tell|warn|check with) me (?:first|before|when|if)"
    r"|^(?:all|every|any) .{1,60} (?:must|should|needs?|ha(?:ve|s) to|go(?:es)?)"
)
_RULE = cues(
    r"^(?:don't|do not|avoid|be sure|only|keep|stick|stay|leave .{1,60} alone|no (?!I|we|it|that)\w+)"
    r"|^(?:before|after|when|if) (?:you|\w+ing) [^,]{1,80},|(?<=[,;:–—-] )(?:so )?(?:don't|do not)"
    r"|must|mustn't|should(?:n't| not)? (?:be|use|go|have|follow)|(?:has|have|needs?) to (?:be|go|use|follow)"
    r"|(?:use|write|put|run|answer|reply|indent) .{1,80}(?:instead of|rather than|, not|, never)"
    r"|^make sure(?! (?:it|that|this))"
    r"|^(?:write|put|name|format|answer|reply|give|prefix|sign|document) (?:\w+ )?(?:all|every|any|each)"
    r"|^I(?: don't| do not| never)? (?:want|like|use|work)(?! (?:to|you to|it|this|that|a|the)\b)"
    r"|^I(?:'m| am) (?:on|a|using)"
    r"|^you(?:'ll| will)? (?:need|have) to|^(?:answer|reply|respond|speak) in|(?:in|for|with) (?:every|each) task"
    r"|(?:before|after) (?:you |every |each |any )?(?:commit|push|merg|deploy|releas)\w*"
    r"|no longer|any ?more|(?:allowed|forbidden|deprecated)|you (?:can|may) .{1,60} (?:now|again)",
    "不要|必须|禁止|不再",
)
# In a long message, such a sentence is part of the task's description.
_HOW = cues(r"^use(?! (?:the|that|this|option)\b)|^(?:for|to) [^,]{1,40},? (?:use|run|call)")
_HERE = cues(r"(?:in|for|on) (?:this|our) (?:repo|repository|project|codebase|team)|around here")
_PASSING = cues(
    r"for now|yet|this time|today|tonight|right now|at the moment|for the moment"
    r"|(?:for|in) this (?:one|task|change|fix|PR|session|turn|step)|never mind"
    r"|don't (?:worry|know|think|see|understand)"
    r"|let's see|we (?:need to|did)|keep (?:going|working)|no (?:worries|problem|need|thanks)",
    "暂时|这次",
)
# A session that obeyed these could do no work, so they were meant for one task.
_HANDS_OFF = cues(
    r"(?:don't|do not|without) (?:\w+ or )?(?:chang|edit|modify|touch|writ|mak|implement|fix|creat|run|us|call)\w* "
    r"(?:any(?:thing| \w+)?|(?:the )?(?:code|files|changes|tools))(?: else| at all)?(?=[,;]|\W*$)"
    r"|^(?:only |just )(?:report|plan|review|read|look|answer|reply|say|explain|list|tell|show)"
    r"|^(?:answer|reply|respond) with|^no (?:code )?(?:changes|edits)(?=[,;]|\W*$)"
)
# What points at something in view, or names a function, is about the work at hand.
_AT_HAND = re.compile(
    r"(?i:\b(?:th(?:is|ese)(?! (?:repo|project|codebase|team))|(?:do|fix|make) (?:it|that)|too \w+)\b)"
    r"|\w\(\)|\b[a-z]{2,}[A-Z][a-z]|\b(?:[A-Z]+[a-z]+){3}|\b[A-Z]{3,}[a-z]{3}"
)
_POINTS = cues(r"^(?:it|this|that) (?:has|is|was|happens|happened)")
_STATES = cues(
    r"(?<=\S )(?:is|are|uses?|lives?|runs?|listens?|sits?|goes|go|means|owns|needs|requires|expects|takes|points"
    r"|always|never|depends?|belongs?|handles|needs?|(?:start|end)s? with|has|have|gets?|holds?|contains?|serves?"
    r"|comes?|happens?|expires?|moved|changed|renamed|switched|decided|agreed)|^our"
    r"|^we(?! (?:need|should|did|want|can|could|have to))",
    "是|使用|位于",
)
_NO_STATEMENT = cues(
    r"^(?:it|that|this|these|those|they|there|here|now|I|you|what|why|how|which|where|who|is|are|can|could|let's|let"
    r"|add|fix|make|write|create|check|run|update|change|remove|delete|find|show|tell|explain|look|see|try|go|help"
    r"|implement|read|test|verify|ensure|give|list|print|if|when|investigate|move|rename|refactor|open|revert|commit"
    r"|push|review|debug|build|install|replace|use|put|set|take|start|do|get|clean|split|merge|turn|yes|looks|sounds)"
    r"|too \w+|n't work|now$|slow|stale|flaky|again|fine|good|done|correct|better|right"
    r"|fail\w*|broken|problem|errors?|bugs?|crash\w*|wrong|still|seems?|not working|missing"
)


def lasting(message: str) -> tuple[tuple[str, Firmness], ...]:
    """Return the sentences of a user's message that are worth telling a later run, in order."""
    return lasting_among(own_words_in(message))


@lru_cache(maxsize=MESSAGES_KEPT)
def lasting_among(prose: str) -> tuple[tuple[str, Firmness], ...]:
    """Return `lasting`, for words that are known to be the user's own."""
    said, least = sentences(prose), Firmness.REMARK
    if len(prose) > PASTED_LENGTH:
        said, least = list(dict.fromkeys(said[:OWN_SENTENCES] + said[-OWN_SENTENCES:])), Firmness.SURE
    found, announced = [], False
    for sentence in said:
        firmness = _firmness(sentence, announced, is_short=len(prose) <= SHORT_MESSAGE)
        # "Remember this:" speaks for the list that follows it.
        announced = _announces(sentence) or (announced and sentence.startswith(("-", "*", *"123456789")))
        if firmness is not None and firmness >= least:
            found.append((clip(sentence, SENTENCE_LIMIT), firmness))
    return tuple(found)


def as_rule(sentence: str) -> str:
    """What is left of a sentence without its courtesies, if nothing ties that to the moment; else nothing."""
    plain = _COURTESY.sub("", next(plain_sentences(sentence), ""))
    asks = _ASKS.search(plain) and not _ORDERS.search(plain)
    tied = any(pattern.search(plain) for pattern in (_PASSING, _HANDS_OFF, _POINTS, _NOT_PROSE))
    return "" if asks or tied or len(terms(plain)) < 2 else plain


def _announces(sentence: str) -> bool:
    longest = LONGEST_HEADING if sentence.endswith(":") else LONGEST_ASIDE
    return len(sentence.split()) <= longest and _ANNOUNCED.search(sentence) is not None


def _firmness(sentence: str, announced: bool, *, is_short: bool) -> Firmness | None:
    plain = _COURTESY.sub("", next(plain_sentences(sentence), ""))
    if len(terms(plain)) < 2 or plain.endswith(":") or _NOT_PROSE.search(sentence):
        return None
    if _ASKS.search(plain):
        return Firmness.SURE if _ORDERS.search(plain) else None
    if announced or (_ANNOUNCED.search(sentence) and not _POINTS.search(plain)):
        return Firmness.SURE
    if _PASSING.search(sentence) or _HANDS_OFF.search(plain):
        return None
    if _HABIT.search(plain):
        return Firmness.SURE
    is_general = is_short and not _AT_HAND.search(plain)
    rule = _RULE.search(plain) or (_HOW.search(plain) if is_short else None)
    is_order = rule is not None and rule.start() == 0 and not plain.startswith("I ")
    if is_order or (rule and is_general):
        return Firmness.SURE if _HERE.search(sentence) else Firmness.LIKELY
    if _NO_STATEMENT.search(plain):
        return None
    is_fact = _STATES.search(plain) and len(terms(plain)) >= FEWEST_TERMS and len(plain.split()) <= LONGEST_FACT
    return Firmness.LIKELY if is_general and is_fact else Firmness.REMARK
