"""Reading that one exact value has taken the place of another: a port, a path, an id or a name."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from clew.ledger.cues import CORRECTS, RETRACTS, cues
from clew.words import terms

_TOKEN = re.compile(r"(?<![\w/.~#-])[\w/.~#](?:[\w/.:@~-]{0,160}\w)?")
_EXACT = re.compile(r"\w[_./:@-]\w|^/\w|[a-z][A-Z]|\d\d\d|[A-Za-z]\d|\d[A-Z]|^[A-Z]{6}$")
_PLAIN = re.compile(r"e\.g|i\.e|[a-z]+-(?:up|in|out|on|off|only|based|run)|(?:re|non|pre|one)-[a-z]+")
_NAMED = re.compile(
    r"`(\w+)`|\brenamed (?:(?:\w+ ){0,3}from )?(\w+) to (\w+)|(\w+) (?:was|is|has been) renamed to (\w+)"
)
_GAP = r"(?: [a-z]+){0,3}"
# In these, § stands for a value. The old one is in the group `old`.
_OLD, _NEW = r"§(?P<old>\d+)", r"§(?P<new>\d+)"
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"\b(?:moved|changed|switched|renamed|migrated|rotated|went|relocated)\b[^§]{{0,50}}{_OLD} to{_GAP} {_NEW}",
        rf"{_OLD}{_GAP} (?:moved to|renamed(?: to)?|replaced (?:by|with)|superseded by|became|is now){_GAP} {_NEW}",
        rf"{_NEW}[^§]{{0,30}}[ ,(](?:not|instead of|rather than|no longer|replaces|formerly|previously){_GAP} {_OLD}",
        rf"\b(?:no longer|stop using|forget){_GAP} {_OLD}[^§]{{1,50}}{_NEW}",
        rf"{_OLD}{_GAP} (?:is|was) (?:gone|dead|retired|deprecated|wrong|obsolete|a typo|decommissioned)"
        rf"[^§]{{1,50}}{_NEW}",
    )
]
_CHANGED = cues(r"now|moved|changed|switched|renamed|rotated|migrated|new|actually|I meant|make (?:it|that)|no longer")
_UNSETTLED = cues(
    r"if|unless|when|once|will|would|should|might|maybe|could|also|too|another|second|both|as well|next|tomorrow"
    r"|^(?:please )?(?:rename|change(?! of)|replace|move|update|add|create|fix|now)",
    r"\?$",
)
_SAYS_NOTHING = frozenset(
    terms("use moved changed switched renamed new actually meant sorry correction make instead longer run live wrong")
)


class Swap(NamedTuple):
    old: str
    new: str
    topic: frozenset[str]


def exact_values(sentence: str) -> list[str]:
    """A plain word is one only where it is marked as a name."""
    marked = {word for words in _NAMED.findall(sentence) for word in words if len(word) > 2} - {"the", "from"}
    return [token for token in _TOKEN.findall(sentence) if token in marked or _is_exact(token)]


def stated(sentence: str) -> Iterator[Swap]:
    """Where one sentence gives both values."""
    found = exact_values(sentence)
    if len(found) < 2 or _UNSETTLED.search(sentence):
        return
    marked = _TOKEN.sub(lambda token: f"§{found.index(token[0])}" if token[0] in found else token[0], _bare(sentence))
    for form in _FORMS:
        if (match := form.search(marked)) and max(int(match["old"]), int(match["new"])) < len(found):
            old, new = found[int(match["old"])], found[int(match["new"])]
            if old != new and old.isdigit() == new.isdigit():
                yield Swap(old, new, topic(sentence))
                return


def announces_change(sentence: str, before: str) -> bool:
    said = f"{before}. {sentence}"
    return bool(_CHANGED.search(sentence) or RETRACTS.search(said) or CORRECTS.search(said)) and not _UNSETTLED.search(
        sentence
    )


def implied(earlier: str, later: str) -> Swap | None:
    """Where a sentence that announces a change has another value, of the same form, for the same thing."""
    was, now = exact_values(earlier), exact_values(later)
    pairs = [(old, new) for old in was for new in now if old not in now and new not in was and _form(old) == _form(new)]
    about, anew = topic(earlier), topic(later)
    if len(pairs) == 1 and RETRACTS.search(later) and _are_numberings(*pairs[0]):
        return Swap(*pairs[0], about | anew)
    if len(pairs) != 1 or not about & anew or _are_siblings(earlier, later, about, anew):
        return None
    return Swap(*pairs[0], about | anew) if 2 * len(about & anew) >= min(len(about), len(anew)) else None


def topic(sentence: str) -> frozenset[str]:
    return frozenset(_topic_in_order(sentence))


def mentions(text: str, value: str) -> bool:
    edge = r"[\w.-]" if value.isdigit() else r"[\w-]"
    return value in text and re.search(rf"(?<!{edge}){re.escape(value)}(?![\w-]|\.\w)", text) is not None


def _topic_in_order(sentence: str) -> list[str]:
    words = _TOKEN.sub(lambda token: "" if _is_exact(token[0]) else token[0], sentence)
    return [term for term in terms(words) if term not in _SAYS_NOTHING]


def _are_siblings(earlier: str, later: str, about: frozenset[str], anew: frozenset[str]) -> bool:
    """Each narrows the shared subject by a word of its own, as "staging port" and "production port" do."""
    return (
        _topic_in_order(earlier)[0] not in anew
        and _topic_in_order(later)[0] not in about
        and len(about & anew) < len(anew)
    )


def _are_numberings(old: str, new: str) -> bool:
    """Of one name, as release-2.4 and release-2.5 are, so that they need no other subject in common."""
    return not (old.isdigit() or old.isupper()) and re.sub(r"\d+", "0", old) == re.sub(r"\d+", "0", new)


def _is_exact(token: str) -> bool:
    return len(token) > 2 and _EXACT.search(token) is not None and not _PLAIN.fullmatch(token)


def _bare(sentence: str) -> str:
    return re.sub(r"[`'\"“”§]", "", sentence)


def _form(value: str) -> str:
    if value.isdigit():
        return f"{len(value) // 3} digits"
    marks = (("://", "address"), ("@", "mail"), ("/", "path"), (".", "dotted"))
    return next((form for mark, form in marks if mark in value), "id" if value.isupper() else "name")
