"""The classes of English words that the judges go by, each listed once."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from clew.words import terms


def any_of(pattern: str, unspaced: str = "") -> re.Pattern[str]:
    """Whole words in any case, with either apostrophe. Scripts without spaces have no word boundaries to match."""
    words = rf"\b(?:{pattern})\b".replace("'", "['’]")
    return re.compile(f"{words}|{unspaced}" if unspaced else words, re.IGNORECASE)


# These take something back, whatever follows them.
RETRACTS = any_of(
    r"turn(?:s|ed) out|correction|update(?=:)|revised|(?<!a )change of plans?|changed? (?:my|our|their) minds?"
    r"|second thoughts?|after all|(?:scratch|scrap|forget|ignore|disregard) (?:that|what|my)|was (?:wrong|mistaken)"
    r"|my (?:mistake|bad)|instead(?! of)"
)
# These open a correction, but as often a new request.
CORRECTS = any_of(r"(?:^|(?<=\. ))(?:actually|no|sorry)|from now on")
NEGATES = any_of(r"not|never|\w+n't|no longer|no need|stop|avoid", "不要|不再|禁止")
FORBIDS = any_of(r"^(?:no, |please )?(?:don't|do not|never)", "^不要")
SUPPOSES = any_of(r"^(?:if|when|once|unless|yes)", "[?？]$")

ValueKind = Literal["number", "day", "name"]

_TOKEN = re.compile(r"[#@]?\w+(?:[-./:@,]\w+)*", re.ASCII)
_NUMBER = any_of(
    r"v?\d[\w.,:-]*|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|fifteen|(?:twen|thir|for|fif|six|nine)ty"
    r"|hundred|thousand|dozen|half|twice|noon|midnight|hourly|daily|weekly|monthly"
)
_DAY = any_of(
    r"(?:mon|tues|wednes|thurs|fri|satur|sun)days?|tomorrow"
    r"|(?-i:January|February|March|April|May|June|July|August|September|October|November|December)"
)
_SPELT = re.compile(r"[#@_./\d]|[a-z][A-Z]")
_AS_SUBJECT = re.compile(r"(?:['’]s|(?: [A-Z]\w+)? (?:is|was|will|has|took|can|[a-z]+s))\b")


@lru_cache(maxsize=2048)  # each sentence is compared with many
def values(sentence: str) -> Mapping[str, ValueKind]:
    found = ((match[0], _shape(match, sentence)) for match in _TOKEN.finditer(sentence))
    return {token.casefold(): shape for token, shape in found if shape and terms(token)}


def _shape(match: re.Match[str], sentence: str) -> ValueKind | None:
    token, before, after = match[0], sentence[: match.start()], sentence[match.end() :]
    if _NUMBER.fullmatch(token):
        return "number"
    if _DAY.fullmatch(token):
        return "day"
    opens = before.rstrip(" *-")[-1:] in ".!?"  # where any word has a capital
    proper = token[0].isupper() and (not opens or _AS_SUBJECT.match(after))
    return "name" if proper or _SPELT.search(token) or before.endswith("`") else None
