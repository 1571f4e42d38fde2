"""What a sentence forbids, and whether a later one allows it again. Callers get bans from `rules.Rule`."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from clew.ledger.english import NEGATES, PERMITS, WORK_VERBS, any_of
from clew.words import names, terms

LONGEST_OBJECT = 6  # words of what is forbidden; more describe something that no call will spell out
VERB_REACH = 3  # terms after "must not", within which the verb comes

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
        if any(set(other.terms) >= named for other in bans_in(sentence)):
            return False
        wanted = {"touch", "change", "add", "remove"} if self.covers_changes else {self.verb}
        verbs = {FAMILY.get(term, term) for term in said}
        if _WAIVES.search(sentence):
            return bool(wanted & verbs) or (bool(named) and "use" not in verbs)
        ordered = set(terms(re.split(r" (?:for|about) ", sentence)[0]))  # "a test for the migrations" asks for a test
        return bool(wanted & verbs) and named <= ordered and not NEGATES.search(sentence)


def bans_in(sentence: str) -> Iterator[Ban]:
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
