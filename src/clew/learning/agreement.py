"""Whether two pieces of advice say the same, or cannot both hold. It goes by wording."""

import heapq
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TypeVar

from clew.learning.mining.sayings import subject_of
from clew.ledger.cues import NEGATES
from clew.ledger.remarks import Remark
from clew.ledger.rivals import Inquiry, Verdict
from clew.library.facts import Fact
from clew.words import terms

SHARED = 0.5  # of the shorter's terms; with less, two are not worth comparing closely
COMPARED = 12  # pieces of advice that one is compared with closely; with all, a round would be quadratic
T = TypeVar("T")
_MANNER = re.compile(r"(.+) (?:with|in|as|using) (?:\S+ )?\S+")
_ANYTHING_ABOUT = re.compile(r"^(?:messages|anything|everything) (?:about|regarding|concerning) ", re.IGNORECASE)
_IDLE = frozenset(terms("always please remember prefer must make sure future going forward"))


@lru_cache(maxsize=8192)
def gist(advice: str) -> tuple[str, ...]:
    """Equal for two that say the same. Order is kept, since "tabs, not spaces" is not "spaces, not tabs"."""
    said = _ANYTHING_ABOUT.sub("", advice)
    parts = ([term for term in terms(part) if term not in _IDLE] for part in NEGATES.split(said))
    return tuple(" ".join(part) for part in parts)


def nearest(advice: str, others: Iterable[T], words: Callable[[T], str]) -> list[T]:
    """The few that it could contradict, in their order: those that share most terms with it, and then the latest."""
    own = _fact(advice).terms
    ranked = ((len(own & _fact(words(other)).terms), place, other) for place, other in enumerate(others))
    return [other for _, _, other in sorted(heapq.nlargest(COMPARED, ranked), key=lambda item: item[1])]


@lru_cache(maxsize=8192)
def _fact(advice: str) -> Fact:
    """It keeps what has been worked out about it."""
    return Fact(advice)


def contradicts(old: str, new: str) -> bool:
    one, other = _fact(old).terms, _fact(new).terms
    if len(one & other) < SHARED * min(len(one), len(other)) or gist(old) == gist(new):
        return False
    about = subject_of(old)
    if about and subject_of(new) and terms(about) != terms(subject_of(new)):
        return False
    if one == other or _fact(old).is_changed_by(_fact(new)) or _fact(new).is_changed_by(_fact(old)):
        return True
    if one < other or other < one:
        return False
    if not about:
        return _differ_in_manner(old, new)
    inquiry = Inquiry(about, rarity=lambda _: 1.0, is_rare=lambda _: True)
    return inquiry.judge(Remark("", 0, True, old), Remark("", 1, True, new)) >= Verdict.PROBABLE


def _differ_in_manner(old: str, new: str) -> bool:
    """As "indent with tabs" does from "indent with spaces". Two bans can both hold."""
    one, other = (None if NEGATES.search(rule) else _MANNER.fullmatch(rule) for rule in (old, new))
    return one is not None and other is not None and gist(one[1]) == gist(other[1])
