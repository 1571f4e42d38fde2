"""Is this a standing rule? How firm a sentence is, and what it forbids."""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from clew.ledger.english import any_of
from clew.ledger.ledger import PASTED_LENGTH
from clew.ledger.speakers import own_words_in
from clew.ledger.statements import SENTENCE_LIMIT, plain_sentences
from clew.words import clip, names, sentences, terms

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
_ASKS = any_of(r"^(?:can|could|would|will|do|does|did|should|is|are) (?:you|we|I|it|there)", "[?？]$")
_ORDERS = any_of(r"^(?:can|could|would|will) you (?:please )?(?:always|never|stop|remember to)")
_COURTESY = re.compile(
    r"^(?:(?:please|pls|and|but|just|oh|hey|hi|no(?=[,.!]| (?:don|we|I))|nope|also|actually|sorry"
    r"|thanks|again|note|important|nb"
    r"|in (?:this|our) \w+)[,:!.]? )+",
    re.IGNORECASE,
)
_ANNOUNCED = any_of(
    r"from (?:now|here) on|going forward|in (?:the )?future(?! \w+s\b)|for (?:the )?future|next time"
    r"|as a (?:general )?rule"
    r"|(?<!I )(?<!n't )(?<!you )remember|(?:keep|bear) in mind|don't forget|for the record|for reference|fyi|heads.up"
    r"|(?:just )?so you know|(?:house|ground|team|new|one|general) rules?|(?:rule|convention|policy|reminder)(?=:)"
    r"|(?:our|the team's|company|by) (?:convention|policy|rule|standard)s?|under no circumstances|off.limits",
    "以后|今后|记住|一律|永远|总是",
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


LONGEST_OBJECT = 6  # words; a longer one describes something that no call will spell out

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
    rf"(?:then |instead |please )?(?:{'|'.join(_FAMILIES.values()).replace(' ', '|')}|make|keep|focus|work|look|go|do"
    r"|push|commit|open|stick|try|get|cancel|let|tell|ask|send|install|move|stay|the \w+ (?:is|are))(?= )"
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
    "either right today customer anyone".split()
)
_PERMITS = any_of(
    r"fine|ok|okay|allowed|(?:you|we) (?:can|may)|go ahead|feel free|lift\w*|no longer|fair game|ignore|forget|scratch"
)
_WITHDRAWS = any_of(
    r"(?:ignore|forget|scratch|disregard) (?:that|what I said|my (?:last|earlier|previous))|never ?mind"
)
_AGREES = any_of(r"^(?:yes|yep|yeah|sure|ok|okay|go ahead|do it|please do|proceed|confirm\w*|sounds good|approved)")
_DENIES = any_of(r"not|never|\w+n't|avoid")


class Ban(NamedTuple):
    verb: str  # a family's name, a stem, or "stray" for a change outside the object
    object: tuple[str, ...]  # its telling words; none if the verb is forbidden outright
    narrow: bool = False  # the sentence goes on to allow a part of it: "not the flights, just the cabin"


def bans(sentence: str) -> Iterator[Ban]:
    if _CONDITION.search(sentence):
        return
    narrow = re.search(r"[,—–;] ?(?:just|only) ", sentence) is not None
    for clause in _CLAUSE.split(sentence.replace("’", "'").rstrip(".!")):
        verbs, what = _forbidden(clause)
        for verb in verbs:
            *manner, stem = terms(verb) or [verb.lower()]
            forced = ("force",) if manner == ["forc"] else ()
            if stem not in _HARMLESS:
                for words in _objects(what, sentence, stem):
                    yield Ban(FAMILY.get(stem, stem), (*forced, *words), narrow)


def lifts(sentence: str, ban: Ban) -> bool:
    """Whether a later sentence of the user's allows what was forbidden, or asks for it. In doubt, it does."""
    said = set(terms(sentence))
    named = set() if ban.verb == "stray" else set(terms(" ".join(ban.object)))
    if not named <= said and not (ban.verb not in _FAMILIES and ban.verb in said and not _names_a_target(sentence)):
        return False
    if any(set(terms(" ".join(other.object))) >= named for other in bans(sentence)):
        return False
    verbs = {FAMILY.get(term, term) for term in said}
    wanted = {"touch", "change", "add", "remove"} if ban.verb in ("touch", "change", "stray") else {ban.verb}
    if _PERMITS.search(sentence):
        return bool(wanted & verbs) or (bool(named) and "use" not in verbs)
    ordered = set(terms(re.split(r" (?:for|about) ", sentence)[0]))  # "a test for the migrations" asks for a test
    return bool(wanted & verbs) and named <= ordered and not _DENIES.search(sentence)


def withdraws(sentence: str) -> bool:
    """Whether it takes back what was last said, without naming it."""
    return _WITHDRAWS.search(sentence) is not None and len(terms(_WITHDRAWS.sub("", sentence))) <= 2


def agrees(sentence: str) -> bool:
    return _AGREES.search(sentence) is not None


def _names_a_target(sentence: str) -> bool:
    return re.search(r"\b(?:to|first|branch|other)\b|\d", sentence) is not None


def _forbidden(clause: str) -> tuple[list[str], str]:
    """Verbs, and what they must not be done to."""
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
    """The things in a list, up to where the sentence goes on to something else. One empty thing stands for all."""
    if _POINTS_BACK.match(what):
        return [(name,) for name in sorted(names(sentence))] or ([()] if verb in ("commit", "push", "merg") else [])
    first, *others = _ALTERNATIVE.split(_REASON.sub("", f" {what} "))
    listed = takewhile(lambda part: not _NEXT_ORDER.match(part.strip()), others)
    things = [(part, words) for part in [first, *listed] if (words := _telling(part))]
    return [words for part, words in things if len(words) <= LONGEST_OBJECT and not _is_part(part)] if things else [()]


def _is_part(phrase: str) -> bool:
    """The API of a file is not the file, and a call does not show which part of one it changes."""
    found = _PART_OF_FILE.match(phrase)
    return found is not None and not _WHOLE.issuperset(_telling(found[1]))


def _telling(phrase: str) -> tuple[str, ...]:
    words = (word.strip("`'\"“”").rstrip(".") for word in phrase.split())
    return tuple(word for word in words if word and word.lower() not in _FILLER)
