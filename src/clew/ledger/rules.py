"""Is this a standing rule? How firm a sentence is, and what it forbids."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

from clew.ledger.bans import Ban, bans_in
from clew.ledger.english import INVITES, LASTS, any_of, subject_of
from clew.ledger.statements import SENTENCE_LIMIT, plain_sentences
from clew.words import clip, sentences, terms

LONG_MESSAGE = 1200  # characters; a longer one is mostly a document, whose sentences are not the user's own word
SHORT_MESSAGE = 400  # characters; the facts in a longer one are mostly a report or a review of the work at hand
LONGEST_HEADING, LONGEST_ASIDE = 8, 4  # words of a line that only announces the next, with a colon and without
FEWEST_TERMS, LONGEST_FACT = 3, 14  # terms and words; less is a report ("CI is red"), and more is an argument
OWN_SENTENCES = 3  # at each end of a long message; what lies between is mostly pasted
QUESTION_READ = 400  # characters at the end of the agent's reply

_NOT_PROSE = re.compile(r'^\W*[\[(]|\\n|:=|\w\("|\.\w+:\d|[{};]$')
_ASKS = any_of(r"^(?:can|could|would|will|do|does|did|should|is|are) (?:you|we|I|it|there)", "[?？]$")
_ASKS_ALWAYS = any_of(r"^(?:can|could|would|will) you (?:please )?(?:always|never|stop|remember to)")
_COURTESY = re.compile(
    r"^(?:(?:please|pls|and|but|just|oh|hey|hi|no(?=[,.!]| (?:don|we|I))|nope|also|actually|sorry"
    r"|thanks|again|note|important|nb"
    r"|in (?:this|our) \w+)[,:!.]? )+",
    re.IGNORECASE,
)
_OBLIGES = any_of(
    r"always|never|(?:don't|do not)(?! (?:know|think|see|understand))|must|should not|shouldn't|make sure|avoid|prefer"
    r"|(?<!\bI )(?<!\bit )only",
    "不要|必须",
)
_ANNOUNCES = any_of(
    r"as a (?:general )?rule|don't forget|for the record|for reference|fyi|heads.up|(?:just )?so you know"
    r"|(?:house|ground|team|new|one|general) rules?|(?:rule|convention|policy|reminder)(?=:)"
    r"|(?:our|the team's|company|by) (?:convention|policy|rule|standard)s?|under no circumstances|off.limits",
    LASTS.pattern,
)
_HABIT = any_of(
    r"^(?:always|never|don't ever|do not ever|prefer|whenever|every time|each time)"
    r"|(?:you|we|must|should|to|and|so|but) (?:always|never)|(?<=[,;:–—-] )(?:always|never)"
    r"|(?:I|we)(?:'d| would| really| much| generally| usually)* (?:prefer|hate|dislike|like (?:my|our|it when)|rather)"
    r"|we (?:only |don't |do not |no longer )?(?:use|deploy|keep|write|follow|support|target|name|allow|squash|release)"
    r"|(?:this|our) (?:repo|repository|project|codebase|team|company) (?:uses|follows|requires|is|has|only|runs)"
    r"|(?:stop|quit) \w+ing|my name is|call me|(?:ask|tell|warn|check with) me (?:first|before|when|if)"
    r"|^(?:all|every|any) .{1,60} (?:must|should|needs?|ha(?:ve|s) to|go(?:es)?)"
)
_RULE = any_of(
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
_HOW = any_of(r"^use(?! (?:the|that|this|option)\b)|^(?:for|to) [^,]{1,40},? (?:use|run|call)")
_HERE = any_of(r"(?:in|for|on) (?:this|our) (?:repo|repository|project|codebase|team)|around here")
_PASSING = any_of(
    r"for now|yet|this time|today|tonight|right now|at the moment|for the moment"
    r"|(?:for|in) this (?:one|task|change|fix|PR|session|turn|step)|never mind"
    r"|don't (?:worry|know|think|see|understand)"
    r"|let's see|we (?:need to|did)|keep (?:going|working)|no (?:worries|problem|need|thanks)",
    "暂时|这次",
)
# A session that obeyed these could do no work, so they were meant for one task.
_HANDS_OFF = any_of(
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
_POINTS = any_of(r"^(?:it|this|that) (?:has|is|was|happens|happened)")
_STATES = any_of(
    r"(?<=\S )(?:is|are|uses?|lives?|runs?|listens?|sits?|goes|go|means|owns|needs|requires|expects|takes|points"
    r"|always|never|depends?|belongs?|handles|needs?|(?:start|end)s? with|has|have|gets?|holds?|contains?|serves?"
    r"|comes?|happens?|expires?|moved|changed|renamed|switched|decided|agreed)|^our"
    r"|^we(?! (?:need|should|did|want|can|could|have to))",
    "是|使用|位于",
)
_NO_STATEMENT = any_of(
    r"^(?:it|that|this|these|those|they|there|here|now|I|you|what|why|how|which|where|who|is|are|can|could|let's|let"
    r"|add|fix|make|write|create|check|run|update|change|remove|delete|find|show|tell|explain|look|see|try|go|help"
    r"|implement|read|test|verify|ensure|give|list|print|if|when|investigate|move|rename|refactor|open|revert|commit"
    r"|push|review|debug|build|install|replace|use|put|set|take|start|do|get|clean|split|merge|turn|yes|looks|sounds)"
    r"|too \w+|n't work|now$|slow|stale|flaky|again|fine|good|done|correct|better|right"
    r"|fail\w*|broken|problem|errors?|bugs?|crash\w*|wrong|still|seems?|not working|missing"
)
_OBJECTION = re.compile(
    r"\s*(?:(?:no|nope|wrong|incorrect|not quite|actually|correction"
    r"|(?:that|this|you)(?:['’]s|['’]re| is| are| was) (?:wrong|incorrect|not (?:quite )?(?:right|correct|it)))"
    r"(?:\s*[,.:;!—–]+|\s-|(?= don['’]t| do not| never| use))\s*|不对[，。]?)+",
    re.IGNORECASE,
)
# Of the speaker's own case, or of something in view.
_OF_THE_MOMENT = any_of(r"I|me|my|let's|it|this|these|that(?='s| is| one)|thanks?|thank you")
_IN_VIEW = any_of(r"th(?:is|ese)\b(?! (?:repo|project|codebase|team|company|machine)|.*:)")
# An agent that serves many people must not tell one of them about another.
_PERSONAL = any_of(r"my (?:\w+ )?(?:name|number|e-?mail|address|code|id|account|card|birth\w*)|call me|I(?:'m| am)")
_WISHES = any_of("I'd|I would|I need")  # mostly for once
_WITHDRAWS = any_of(
    r"(?:ignore|forget|scratch|disregard) (?:that|what I said|my (?:last|earlier|previous))|never ?mind"
)


class Firmness(IntEnum):
    """How surely a sentence is meant to hold in other runs."""

    PASSING = 0  # a task, a question, or something for the moment
    REMARK = 1  # anything else that may be a statement; it is told only on its subject
    LIKELY = 2  # a ban, a wish or a fact
    SURE = 3  # its wording says that it is meant to last


@dataclass(frozen=True)
class Rule:
    """A sentence of the user's, read for how long it holds and what it forbids. Most are `PASSING`."""

    text: str
    is_announced: bool = False  # the sentence before it says that it is to last
    in_short_message: bool = True

    @cached_property
    def plain(self) -> str:
        """The sentence without its courtesies."""
        return _COURTESY.sub("", next(plain_sentences(self.text), ""))

    @cached_property
    def firmness(self) -> Firmness:
        text, plain = self.text, self.plain
        if len(terms(plain)) < 2 or plain.endswith(":") or _NOT_PROSE.search(text):
            return Firmness.PASSING
        if _ASKS.search(plain):
            return Firmness.SURE if _ASKS_ALWAYS.search(plain) else Firmness.PASSING
        if self.is_announced or (_ANNOUNCES.search(text) and not _POINTS.search(plain)):
            return Firmness.SURE
        if _PASSING.search(text) or _HANDS_OFF.search(plain):
            return Firmness.PASSING
        if _HABIT.search(plain):
            return Firmness.SURE
        is_general = self.in_short_message and not _AT_HAND.search(plain)
        rule = _RULE.search(plain) or (_HOW.search(plain) if self.in_short_message else None)
        if rule and (is_general or (rule.start() == 0 and not plain.startswith("I "))):
            return Firmness.SURE if _HERE.search(text) else Firmness.LIKELY
        if _NO_STATEMENT.search(plain):
            return Firmness.PASSING
        is_fact = _STATES.search(plain) and len(terms(plain)) >= FEWEST_TERMS and len(plain.split()) <= LONGEST_FACT
        return Firmness.LIKELY if is_general and is_fact else Firmness.REMARK

    @cached_property
    def bans(self) -> tuple[Ban, ...]:
        """What it forbids, unless it does so only on a condition."""
        return tuple(bans_in(self.text))

    @cached_property
    def binds(self) -> bool:
        """Whether it is an order that holds beyond the next reply, if only for this run."""
        is_worded_so = _OBLIGES.search(self.text) or LASTS.search(self.text)
        return bool(is_worded_so or (self.firmness >= Firmness.LIKELY and self.bans))

    @property
    def withdraws(self) -> bool:
        """Whether it takes back what was last said, without naming it."""
        return _WITHDRAWS.search(self.text) is not None and len(terms(_WITHDRAWS.sub("", self.text))) <= 2


class Teaching(NamedTuple):
    """A rule that may be learnt from a user's message."""

    advice: str
    is_correction: bool
    is_plain: bool  # it is plainly meant to last, so that once is enough


@lru_cache(maxsize=2048)  # a sentence is read by several callers, and compared with many
def read_rule(sentence: str) -> Rule:
    return Rule(sentence)


def is_rule(text: str) -> bool:
    """Return whether any of the user's words are meant to hold beyond the next reply."""
    if _OBLIGES.search(text) or LASTS.search(text):
        return True
    return any(rule.binds or rule.firmness is Firmness.SURE for rule in _read(text))


@lru_cache(maxsize=8192)  # every prompt goes through the same earlier messages
def rules_in(own_words: str) -> tuple[Rule, ...]:
    """Return the sentences of a user's own words that are worth telling a later run, in order."""
    least = Firmness.SURE if len(own_words) > LONG_MESSAGE else Firmness.REMARK
    return tuple(rule for rule in _read(own_words) if rule.firmness >= least)


def teachings(own_words: str, reply: str | None) -> Iterator[Teaching]:
    """Yield the rules in a user's own words that could be given to anyone. `reply` is what the agent said before."""
    objection = _OBJECTION.match(own_words) if reply is not None else None
    said, question = own_words[objection.end() if objection else 0 :], (reply or "")[-QUESTION_READ:]
    answers = INVITES.search(question) or "?" in question or "？" in question  # so a wish is for this case alone
    found = {rule.text: rule for rule in rules_in(said) if rule.firmness >= Firmness.LIKELY}
    if objection and len(own_words) <= SHORT_MESSAGE:
        found = {rule.text: rule for rule in list(_read(said))[:1]} | found
    for rule in found.values():
        advice, is_firm = rule.plain, rule.firmness >= Firmness.LIKELY
        tied = (_PASSING, _HANDS_OFF, _POINTS, _NOT_PROSE, _PERSONAL, _IN_VIEW)
        if any(pattern.search(advice) for pattern in tied) or (_ASKS.search(advice) and not is_firm):
            continue
        of_the_moment = _OF_THE_MOMENT.search(advice)
        if rule.firmness is Firmness.SURE and not (answers and of_the_moment):
            yield Teaching(advice, bool(objection), not _WISHES.search(advice))
        elif len(terms(advice)) >= FEWEST_TERMS and not of_the_moment and (objection or not answers):
            yield Teaching(advice, bool(objection), bool(objection and (is_firm or subject_of(advice))))


def _read(message: str) -> Iterator[Rule]:
    said, is_announced = sentences(message), False
    if len(message) > LONG_MESSAGE:
        said = list(dict.fromkeys(said[:OWN_SENTENCES] + said[-OWN_SENTENCES:]))
    for sentence in said:
        yield Rule(clip(sentence, SENTENCE_LIMIT), is_announced, len(message) <= SHORT_MESSAGE)
        # "Remember this:" speaks for the list that follows it.
        is_heading = len(sentence.split()) <= (LONGEST_HEADING if sentence.endswith(":") else LONGEST_ASIDE)
        is_item = sentence.startswith(("-", "*", *"123456789"))
        is_announced = bool(is_heading and _ANNOUNCES.search(sentence)) or (is_announced and is_item)
