"""Is this a standing rule? How firm a sentence is, and what it forbids."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import NamedTuple

from clew.ledger.english import INVITES, LASTS, NEGATES, PERMITS, WORK_VERBS, any_of, subject_of
from clew.ledger.statements import SENTENCE_LIMIT, plain_sentences
from clew.words import clip, names, sentences, terms

LONG_MESSAGE = 1200  # characters; a longer one is mostly a document, whose sentences are not the user's own word
SHORT_MESSAGE = 400  # characters; the facts in a longer one are mostly a report or a review of the work at hand
LONGEST_HEADING, LONGEST_ASIDE = 8, 4  # words of a line that only announces the next, with a colon and without
FEWEST_TERMS, LONGEST_FACT = 3, 14  # terms and words; less is a report ("CI is red"), and more is an argument
OWN_SENTENCES = 3  # at each end of a long message; what lies between is mostly pasted
LONGEST_OBJECT = 6  # words of what is forbidden; more describe something that no call will spell out
VERB_REACH = 3  # terms after "must not", within which the verb comes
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

# Verbs that forbid much the same. Any other stands for itself, and is looked for in commands and tools' names.
_FAMILIES = {
    "touch": "touch mess",
    "change": "modify edit change alter update rewrite overwrite reformat refactor fix",
    "remove": "delete remove drop rm erase wipe",
    "add": "add create write include put insert introduce append",
    "use": "use run call invoke execute import pass",
}
FAMILY = {terms(verb)[0]: family for family, verbs in _FAMILIES.items() for verb in verbs.split()}
_HARMLESS = set(terms("worry forget hesitate know think see need want like understand remember care mind be ask read"))

_CLAUSE = re.compile(
    r"; | ?[—–] ?| - |,? but "
    r"|(?:,|:| and| so) (?=(?:please |just |you )?(?:do not|don't|never|no|leave|must|should)\b)",
    re.I,
)
_LEAD = (
    r"(?:(?:please|and|but|also|just|so|oh|ok|okay|no|again|actually|now|remember|note|important|btw|from now on"
    r"|going forward|whatever you do|(?:make sure|be sure|be careful)(?: that)?(?: you| to)?)[,:!]? ){0,4}"
)
_NEVER = (
    r"(?:(?:you |we )?(?:do not|don't|dont|never|must not|mustn't|must never|should not|shouldn't|should never|may not)"
    r"|(?:you are|you're) not (?:allowed|permitted) to|I (?:\w+ )?(?:don't|do not) want (?:you )?to"
    r"|I(?:'d| would) (?:prefer|rather)(?: that)? you (?:not|didn't|don't)|let's not|not to"
    r"|avoid|stop|refrain from|under no circumstances(?: should you)?)"
)
_VERB = r"(?:force[- ])?[a-z-]+"
_FORBIDS = re.compile(
    rf"{_LEAD}{_NEVER} (?:ever |directly |manually )?({_VERB}(?:(?:,| or|, or) {_VERB}){{0,3}}):?(.*)", re.I
)
_LEAVES = re.compile(
    rf"{_LEAD}(?:(?:leave|keep) (.+) (?:alone|untouched|unchanged|as (?:it is|is|they are))"
    r"|(?:stay|keep) (?:out of|away from) (.+)|hands off (.+)|no (?:changes|edits) (?:to|in) (.+)"
    r"|(.+) (?:is|are) (?:off[- ]limits|read[- ]only|frozen)"
    r"|(.+) (?:must|should) (?:not|never) be (?:touched|modified|changed|edited))",
    re.I,
)
_PREFERS = re.compile(
    rf"{_LEAD}(?:always |we |only )?(?:use|prefer|stick (?:to|with)) .{{1,60}}?"
    r"[ ,(]+(?:not|never|instead of|rather than|over) ([^)]+)",
    re.I,
)
_NONE = re.compile(rf"{_LEAD}no (?:more )?([^,]+)", re.I)
_CONFINES = re.compile(
    rf"{_LEAD}(?:only (?:edit|modify|change|touch)(?: files| code)?(?: in| under| inside)?"
    rf"|{_NEVER} (?:edit|modify|change|touch) \w+ outside(?: of)?)(?: the)? (\S*[/.]\S*)(?: folder| directory)?$",
    re.I,
)
_NEXT_ORDER = any_of(
    rf"(?:then |instead |please )?(?:{WORK_VERBS}|{'|'.join(_FAMILIES.values()).replace(' ', '|')}"
    r"|focus|work|look|go|do|open|stick|try|get|let|tell|ask|stay|the \w+ (?:is|are))(?= )"
)
_CONDITION = any_of(r"if|unless|until|when|whenever|while|before|after|without|except|other than|in case", r"\?$")
_REASON = re.compile(r",? (?:because|since|as|so|they|it|we|I|that|which|use|just|only)\b(?!-).*|: .*")
_POINTS_BACK = re.compile(r" ?(?:it|that|them|this one)\b", re.I)
_ALTERNATIVE = re.compile(r"[,()]| (?:or|and|nor) ")
_PART_OF_FILE = re.compile(r"(.+?) (?:of (?:the )?\S*(?:/|\.\w)|(?:in|inside|from) (?:the )?\S*\w\.\w)")
_WHOLE = {"content", "contents", "part", "parts", "rest", "single", "line", "lines"}
_FILLER = set(
    "the a an any my our your this these those all of in into on to from at for with under inside against anything "  # noqa: SIM905
    "everything it them ever again yet now please directly yourself existing file files folder directory dir code "
    "branch command flag option tool library package changes anymore here repo project etc "
    "either right today anyone".split()
)
_MUST_NOT = any_of(
    r"(?:do not|don't|never|cannot|can't|(?:must|should)(?: not|n't)|not (?:allowed |supposed |permitted )?to)"
    r"(?= ([^\n]{1,80}))"
)
_WAIVES = any_of(r"ignore|forget|scratch", PERMITS.pattern)
_WITHDRAWS = any_of(
    r"(?:ignore|forget|scratch|disregard) (?:that|what I said|my (?:last|earlier|previous))|never ?mind"
)


class Firmness(IntEnum):
    """How surely a sentence is meant to hold in other runs."""

    PASSING = -1  # a task, a question, or something for the moment
    REMARK = 0  # anything else that may be a statement; it is told only on its subject
    LIKELY = 1  # a ban, a wish or a fact
    SURE = 2  # its wording says that it is meant to last


class Ban(NamedTuple):
    verb: str  # a family's name, a stem, or "stray" for a change outside the object
    object: tuple[str, ...]  # its distinctive words; none if the verb is forbidden outright
    narrow: bool = False  # the sentence goes on to allow something like it: "not the text, just the title"

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(terms(" ".join(self.object)))

    @property
    def covers_changes(self) -> bool:
        return self.verb in ("touch", "change", "stray")

    def is_stated_in(self, words: str) -> bool:
        """Return whether the agent's words state it. A promise, "I won't", does not: who then does it has slipped."""
        verbs = {"touch", "change"} if self.covers_changes else {self.verb}
        deeds = (terms(re.split(r"[.;!?] ", found[1])[0]) for found in _MUST_NOT.finditer(words))
        named = (deed[:VERB_REACH] for deed in deeds if set(deed).issuperset(self.terms))
        return any(FAMILY.get(term, term) in verbs for opening in named for term in opening)

    def is_lifted_by(self, sentence: str) -> bool:
        """Return whether the user's later sentence allows what was forbidden, or asks for it. In doubt, it does."""
        said = set(terms(sentence))
        named = set() if self.verb == "stray" else set(self.terms)
        has_target = re.search(r"\b(?:to|first|branch|other)\b|\d", sentence)
        if not named <= said and (self.verb in _FAMILIES or self.verb not in said or has_target):
            return False
        if any(set(other.terms) >= named for other in read_rule(sentence).bans):
            return False
        wanted = {"touch", "change", "add", "remove"} if self.covers_changes else {self.verb}
        verbs = {FAMILY.get(term, term) for term in said}
        if _WAIVES.search(sentence):
            return bool(wanted & verbs) or (bool(named) and "use" not in verbs)
        ordered = set(terms(re.split(r" (?:for|about) ", sentence)[0]))  # "a test for the migrations" asks for a test
        return bool(wanted & verbs) and named <= ordered and not NEGATES.search(sentence)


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
        return () if _CONDITION.search(self.text) else tuple(_bans(self.text))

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


def _bans(sentence: str) -> Iterator[Ban]:
    narrow = re.search(r"[,—–;] ?(?:just|only) ", sentence) is not None
    for clause in _CLAUSE.split(sentence.replace("’", "'").rstrip(".!")):
        verbs, what = _forbidden(clause)
        for verb in verbs:
            *manner, stem = terms(verb) or [verb.lower()]
            forced = ("force",) if manner == ["forc"] else ()
            if stem not in _HARMLESS:
                for words in _objects(what, sentence, stem):
                    yield Ban(FAMILY.get(stem, stem), (*forced, *words), narrow)


def _forbidden(clause: str) -> tuple[list[str], str]:
    """Return verbs, and what they must not be done to."""
    if found := _CONFINES.match(clause):
        return ["stray"], found[1]
    if found := _LEAVES.match(clause):
        return ["touch"], next(filter(None, found.groups()))
    if found := _FORBIDS.match(clause):
        if re.match(rf"{_LEAD}avoid (?!\w+ing\b)", clause, re.I):
            return ["use"], f"{found[1]}{found[2]}"
        return re.split(r",? or |, ", found[1]), found[2]
    if found := _PREFERS.match(clause) or _NONE.match(clause):
        deed = re.match(rf"({_VERB}(?:ing|shes|mits|oys))\b(.*)", found[1], re.I)
        return ([deed[1]], deed[2]) if deed else (["use"], found[1])
    return [], ""


def _objects(what: str, sentence: str, verb: str) -> list[tuple[str, ...]]:
    """Return the things in a list, up to where the sentence goes on to something else. An empty one stands for all."""
    if _POINTS_BACK.match(what):
        return [(name,) for name in sorted(names(sentence))] or ([()] if verb in ("commit", "push", "merg") else [])
    first, *others = _ALTERNATIVE.split(_REASON.sub("", f" {what} "))
    listed = takewhile(lambda part: not _NEXT_ORDER.match(part.strip()), others)
    things = [(part, words) for part in [first, *listed] if (words := _content_words(part))]
    return [words for part, words in things if len(words) <= LONGEST_OBJECT and not _is_part(part)] if things else [()]


def _is_part(phrase: str) -> bool:
    """Return whether it names a part of a file, such as its API. A call does not show which part it changes."""
    found = _PART_OF_FILE.match(phrase)
    return found is not None and not _WHOLE.issuperset(_content_words(found[1]))


def _content_words(phrase: str) -> tuple[str, ...]:
    words = (word.strip("`'\"“”").rstrip(".") for word in phrase.split())
    return tuple(word for word in words if word and word.lower() not in _FILLER)


# Old names, until their callers have moved.
def bans(sentence: str) -> tuple[Ban, ...]:
    return read_rule(sentence).bans


def lasting(message: str) -> list[tuple[str, Firmness]]:
    from clew.ledger.speakers import own_words_in

    return [(rule.text, rule.firmness) for rule in rules_in(own_words_in(message))]


def as_rule(sentence: str) -> str:
    plain = read_rule(sentence).plain
    asks = _ASKS.search(plain) and not _ASKS_ALWAYS.search(plain)
    tied = any(pattern.search(plain) for pattern in (_PASSING, _HANDS_OFF, _POINTS, _NOT_PROSE))
    return "" if asks or tied or len(terms(plain)) < 2 else plain
