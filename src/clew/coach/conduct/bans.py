"""Reading what a sentence forbids, and whether a later one allows it again."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from clew.ledger.cues import cues
from clew.words import names, terms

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
_ORDERS = cues(
    rf"(?:then |instead |please )?(?:{'|'.join(_FAMILIES.values()).replace(' ', '|')}|make|keep|focus|work|look|go|do"
    r"|push|commit|open|stick|try|get|cancel|let|tell|ask|send|install|move|stay|the \w+ (?:is|are))(?= )"
)
_CONDITION = cues(r"if|unless|until|when|whenever|while|before|after|without|except|other than|in case", r"\?$")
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
_PERMITS = cues(
    r"fine|ok|okay|allowed|(?:you|we) (?:can|may)|go ahead|feel free|lift\w*|no longer|fair game|ignore|forget|scratch"
)
_WITHDRAWS = cues(r"(?:ignore|forget|scratch|disregard) (?:that|what I said|my (?:last|earlier|previous))|never ?mind")
_AGREES = cues(r"^(?:yes|yep|yeah|sure|ok|okay|go ahead|do it|please do|proceed|confirm\w*|sounds good|approved)")
_DENIES = cues(r"not|never|\w+n't|avoid")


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
    listed = takewhile(lambda part: not _ORDERS.match(part.strip()), others)
    things = [(part, words) for part in [first, *listed] if (words := _telling(part))]
    return [words for part, words in things if len(words) <= LONGEST_OBJECT and not _is_part(part)] if things else [()]


def _is_part(phrase: str) -> bool:
    """The API of a file is not the file, and a call does not show which part of one it changes."""
    found = _PART_OF_FILE.match(phrase)
    return found is not None and not _WHOLE.issuperset(_telling(found[1]))


def _telling(phrase: str) -> tuple[str, ...]:
    words = (word.strip("`'\"“”").rstrip(".") for word in phrase.split())
    return tuple(word for word in words if word and word.lower() not in _FILLER)
