"""The words of a sentence that look like values, and of what shape."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from clew.ledger.cues import cues
from clew.words import terms

Shape = Literal["number", "day", "name"]

_TOKEN = re.compile(r"[#@]?\w+(?:[-./:@,]\w+)*", re.ASCII)
_NUMBER = cues(
    r"v?\d[\w.,:-]*|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|fifteen|(?:twen|thir|for|fif|six|nine)ty"
    r"|hundred|thousand|dozen|half|twice|noon|midnight|hourly|daily|weekly|monthly"
)
_DAY = cues(
    r"(?:mon|tues|wednes|thurs|fri|satur|sun)days?|tomorrow"
    r"|(?-i:January|February|March|April|May|June|July|August|September|October|November|December)"
)
_SPELT = re.compile(r"[#@_./\d]|[a-z][A-Z]")
_AS_SUBJECT = re.compile(r"(?:['’]s|(?: [A-Z]\w+)? (?:is|was|will|has|took|can|[a-z]+s))\b")


@lru_cache(maxsize=2048)  # each sentence is compared with many
def values(sentence: str) -> Mapping[str, Shape]:
    found = ((match[0], _shape(match, sentence)) for match in _TOKEN.finditer(sentence))
    return {token.casefold(): shape for token, shape in found if shape and terms(token)}


def _shape(match: re.Match[str], sentence: str) -> Shape | None:
    token, before, after = match[0], sentence[: match.start()], sentence[match.end() :]
    if _NUMBER.fullmatch(token):
        return "number"
    if _DAY.fullmatch(token):
        return "day"
    opens = before.rstrip(" *-")[-1:] in ".!?"  # where any word has a capital
    proper = token[0].isupper() and (not opens or _AS_SUBJECT.match(after))
    return "name" if proper or _SPELT.search(token) or before.endswith("`") else None
