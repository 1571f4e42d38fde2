"""The classes of English words that the judges go by, each listed once. A few have Chinese words too."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from clew.words import terms

SUBJECT_WORDS = 10
ValueKind = Literal["number", "day", "name"]


def any_of(pattern: str, unspaced: str = "") -> re.Pattern[str]:
    """Return a pattern for these whole words, in any case and with either apostrophe.

    `unspaced` is matched with no word boundaries, as signs and scripts without spaces need.
    """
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
# These speak of a change, which is more often to the code than to what was said.
CHANGES = any_of(
    r"no longer|any ?more|(?<=\w )now|actually|really|real|in fact|these days|from here on|going forward|as of|new"
    r"|make (?:it|that)|ended up"
    r"|I meant|typo|oops|mis(?:read|spoke|typed|diagnosed)|red herring|instead|rather than"
    r"|(?:go|going|went) (?:back to|with)|t(?:ake|akes|aking|ook|aken) over|(?:up|down|back|forward|over) to"
    r"|(?:switch|swapp?|chang|mov|migrat|renam|relocat|replac|rotat|reschedul|postpon|slipp?|extend|shorten|revert"
    r"|reassign|upgrad|downgrad|ditch|abandon|doubl|halv|bump|rais|lower|increas|decreas|reduc|tighten|relax)"
    r"(?:e|es|s|ed|ing)?|(?:cut|dropp?|push|pull|upp|set|sett|updat|hand|dial|trimm?|shift|br(?:ing|ought)|pinn?|capp?)"
    r"(?:e|es|s|ed|ing)?\b[^.]{0,60}\b(?:to|at)",
    "改为|改成|改用|改到|换成|调到|调整为|现在|其实",
)
CONFIRMS = any_of(
    r"still|as (?:I said|before|agreed|planned)|unchanged|stays?|remains?|was right|also|too(?=\W*$)|as well"
)
NEGATES = any_of(r"not|never|\w+n't|no longer|no need|stop|avoid", "不要|不再|禁止")
FORBIDS = any_of(r"^(?:no, |please )?(?:don't|do not|never)", "^不要")
PERMITS = any_of(r"fine|ok|okay|allowed|(?:you|we) (?:can|may)|go ahead|feel free|lift\w*|no longer|fair game", "可以")
INVITES = any_of(r"(?:please|kindly) (?:reply|confirm|choose|tell|provide|let|specify)|reply with|let me know")
AGREES = any_of(r"^(?:yes|yep|yeah|sure|ok|okay|go ahead|do it|please do|proceed|confirm\w*|sounds good|approved)")
SUPPOSES = any_of(r"^(?:if|when|once|unless|yes)", "[?？]$")
# These say that what follows is meant to last.
LASTS = any_of(
    r"from (?:now|here) on|going forward|in (?:the )?future(?! \w+s\b)|for (?:the )?future|next time"
    r"|(?<!I )(?<!n't )(?<!you )remember|(?:keep|bear) in mind",
    "以后|今后|记住|一律|永远|总是",
)
# With these, words are about every time and not about one text or task.
STANDS = any_of(r"always|never|whenever|every time", f"规则|{LASTS.pattern}")
# Verbs that ask for a piece of work.
WORK_VERBS = (
    "add|update|write|create|fix|remove|delete|rename|bump|document|implement|move|replace|change|migrate|refactor"
    "|send|deploy|commit|push|run|set|enable|disable|upgrade|regenerate|convert|make|drop|mention|build|install|use"
    "|put|keep|apply|cancel"
)
ORDERS = any_of(rf"^(?:please |also |now |then |and )*(?:{WORK_VERBS})")
# Terms that frame a rule or a correction, and say nothing of its subject.
FRAMING = frozenset(
    terms(
        "actually instead longer change switch move rename update revised revision correction plan scratch scrap wrong "
        "turns use decided decision rather second thought make sure sorry meant new always never must avoid only "
        "remember prefer future forward"
    )
)
# Terms in which one speaks of the work at hand. A message that has no others names no subject.
SMALL_TALK = frozenset(
    terms(
        "sure certain really right correct true wrong good fine better think mean know understand see say tell show "
        "explain check double verify confirm try retry continue proceed go ahead carry keep work fail happen finish "
        "done ready fix make need want help look sense thanks thank great else anything everything something thing "
        "one more next still yet already first way exactly actually well maybe like wait hmm"
    )
)
# Each line is a set of things that are told of in the same words, and that never stand for each other.
_SIBLINGS = (
    "staging production/prod development/dev sandbox canary preview qa",
    "linux macos/mac windows android ios",
    "frontend backend",
    "client server",
    "primary replica",
    "minimum/min maximum/max",
    "upload download",
    "read write",
    "import export",
    "inbound/incoming outbound/outgoing",
    "internal external",
    "public private",
    "encrypt decrypt",
    "login logout",
    "monday tuesday wednesday thursday friday saturday sunday",
    "hourly daily weekly monthly yearly",
    "north south east west",
)
SIBLINGS = [[frozenset(terms(thing)) for thing in line.split()] for line in _SIBLINGS]
# In a title or a folder's name, two common words are environments too.
LABEL_SIBLINGS = [[*SIBLINGS[0], frozenset(terms("test")), frozenset(terms("local"))], *SIBLINGS[1:]]

_PREDICATE = any_of(
    r"(?<=\S )(?:(?:should|must|will|always|never) )*"
    r"(?:go(?:es)?|belongs?|is|are|lives?|uses?|needs?|gets?|takes?|runs?|means?|should|must)"
)
_NO_SUBJECT = any_of(r"^(?:we|you|I|always|never|do|don't|use|run|put|send|keep|make|from|remember|when|if)")
# It opens a subject and adds nothing to it: "all", or "questions about".
SORT_OF = re.compile(r"^(?:(?:the|all|any|every|our) )?(?:\w+ (?:about|regarding|concerning) )?", re.IGNORECASE)
TOKEN = re.compile(r"[#@]?\w+(?:[-./:@,]\w+)*", re.ASCII)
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


def subject_of(sentence: str) -> str:
    """Return what a statement is about: "refunds", in "Questions about refunds go to Ann". An order names nothing."""
    verb = None if _NO_SUBJECT.search(sentence) else _PREDICATE.search(sentence)
    about = SORT_OF.sub("", sentence[: verb.start()]).strip(" ,") if verb else ""
    return about if terms(about) and len(about.split()) <= SUBJECT_WORDS else ""


@lru_cache(maxsize=2048)  # each sentence is compared with many
def values(sentence: str) -> Mapping[str, ValueKind]:
    """Return the words of a sentence that look like values, in order and in lower case, each with its kind."""
    found = ((match[0], _kind(match, sentence)) for match in TOKEN.finditer(sentence))
    return {token.casefold(): kind for token, kind in found if kind and terms(token)}


def mentions(text: str, value: str) -> bool:
    """Return whether a text has this very value. Neither 543 nor 3.1 is in 5433 or 3.1.4, but 30 is in v30 and 30s."""
    if not value or value not in text:
        return False
    if value[0].isdigit() and value[-1].isdigit():
        before, after = r"(?<![A-UW-Za-uw-z\d_])(?<!\d\.)", r"(?!\.?\d)"
    else:
        before, after = r"(?<![A-Za-z\d_])", r"(?![A-Za-z\d_])" + ("" if value.isalpha() else r"(?![-.]\w)")
    return re.search(before + re.escape(value) + after, text) is not None


def _kind(match: re.Match[str], sentence: str) -> ValueKind | None:
    token, before, after = match[0], sentence[: match.start()], sentence[match.end() :]
    if _NUMBER.fullmatch(token):
        return "number"
    if _DAY.fullmatch(token):
        return "day"
    opens = before.rstrip(" *-")[-1:] in ".!?"  # where any word has a capital
    proper = token[0].isupper() and (not opens or _AS_SUBJECT.match(after))
    return "name" if proper or _SPELT.search(token) or before.endswith("`") else None
