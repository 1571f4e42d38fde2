"""Whether two pieces of advice say the same, or cannot both hold. It goes by wording."""

from functools import lru_cache

from clew.learning.mining.sayings import subject_of
from clew.ledger.cues import NEGATES
from clew.ledger.remarks import Remark
from clew.ledger.rivals import Inquiry, Verdict
from clew.library.facts import Fact
from clew.words import terms

SHARED = 0.5  # of the shorter's terms; with less, two are not worth comparing closely
_IDLE = frozenset(terms("always please remember prefer must make sure future going forward"))


@lru_cache(maxsize=8192)
def gist(advice: str) -> tuple[str, ...]:
    """Equal for two that say the same. Order is kept, since "tabs, not spaces" is not "spaces, not tabs"."""
    parts = ([term for term in terms(part) if term not in _IDLE] for part in NEGATES.split(advice))
    return tuple(" ".join(part) for part in parts)


def contradicts(old: str, new: str) -> bool:
    one, other = set(terms(old)), set(terms(new))
    if len(one & other) < SHARED * min(len(one), len(other)) or gist(old) == gist(new):
        return False
    about = subject_of(old)
    if about and subject_of(new) and terms(about) != terms(subject_of(new)):
        return False
    if one == other or Fact(old).is_changed_by(Fact(new)) or Fact(new).is_changed_by(Fact(old)):
        return True
    if not about or one < other or other < one:
        return False
    inquiry = Inquiry(about, rarity=lambda _: 1.0, is_rare=lambda _: True)
    return inquiry.judge(Remark("", 0, True, old), Remark("", 1, True, new)) >= Verdict.PROBABLE
