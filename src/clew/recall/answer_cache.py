"""Answers that were given, shared between processes, and which questions count as the same."""

import logging
import re
import unicodedata
import zlib
from contextlib import suppress

import msgspec

from clew.errors import ClewError
from clew.recall.hits import Answer
from clew.store.interfaces import Cache, Lock
from clew.store.store import Store
from clew.store.users import Scope

DOCUMENTS = 64  # among which the answers are spread, by their questions
KEPT = 16  # in each: answers of models, and as many others, so that free ones never push out those that were paid for
_COURTESY = re.compile(
    r"^(?:(?:please|hey|hi|so|ok|okay|(?:can|could|would) you|(?:tell|remind) me|do you (?:know|remember)) )+| please$"
)
_SPELT_OUT = [
    (re.compile(r"\b(what|which|who|where|when|why|how)'s(?= (?:the|our|my|your|a|an|in|on)\b)"), r"\1 is"),
    (re.compile(r"\b(do|does|did|is|are|was|were|has|have|had|should|would|could)n't\b"), r"\1 not"),
    (re.compile(r"^which\b"), "what"),
]
_AFTER_WORD = re.compile(r"(?<=[\w)`'\"+#]),(?= )|[\s?!.。]+$")
_CAPITALISED = re.compile(r"[A-Z][a-z']+")  # any other use of capitals may matter: `-P`, `US`, `getId`
logger = logging.getLogger("clew")


class CachedAnswer(msgspec.Struct, frozen=True):
    """An answer, with what it was made from."""

    question: str
    answer: Answer
    library: str  # its version when the answer was last known to hold
    runs: str | None  # theirs; None if the library settled it alone
    day: str = ""  # on which alone it holds, if the question has a date such as "yesterday"
    model: str = ""  # that gave it
    cited: dict[str, str] = {}  # the version of each entry that it rests on
    seen: dict[str, dict[str, str]] = {}  # for each search behind a model's answer, the version of each hit


class AnswerCache:
    """One caller's answers. They are disposable, so a failure costs a warning, and a write may be lost to another."""

    def __init__(self, store: Store, scope: Scope) -> None:
        self._store, self._scope, self._space = store, repr(scope), f"{Cache.ANSWERS}/{store.checkout}"

    def get(self, question: str) -> list[CachedAnswer]:
        """Return what was answered to this question, and then to equivalent ones, the latest first."""
        own = [one for scope, one in self._read(self._key(question)) if scope == self._scope]
        same = [one for one in own if one.question == question]
        return same + [one for one in own if one.question != question and equivalent(one.question, question)]

    def put(self, new: CachedAnswer) -> None:
        key = self._key(new.question)
        try:
            if self._store.locks.is_held(Lock.FORGET):  # what is read now may not be written back afterwards
                return
            others = [pair for pair in self._read(key) if (pair[0], pair[1].question) != (self._scope, new.question)]
            pairs = [(self._scope, new), *others]
            paid, free = ([pair for pair in pairs if bool(pair[1].model) == is_paid] for is_paid in (True, False))
            kept = [pair for pair in pairs if pair in paid[:KEPT] or pair in free[:KEPT]]
            self._store.documents.put(self._space, key, msgspec.json.encode(kept))
        except (OSError, ClewError) as error:
            logger.warning("answers are not cached: %s", error)

    def _key(self, question: str) -> str:
        return f"{zlib.crc32(f'{self._scope} {family(question)}'.encode()) % DOCUMENTS}.json"

    def _read(self, key: str) -> list[tuple[str, CachedAnswer]]:
        with suppress(OSError, ValueError):
            data = self._store.documents.get(self._space, key)
            return msgspec.json.decode(data or b"[]", type=list[tuple[str, CachedAnswer]])
        return []


def family(question: str) -> str:
    """Return a key that is the same for equivalent questions, and for few others."""
    return " ".join(word[:2] for word in _words(question) if word != "does")


def equivalent(one: str, other: str) -> bool:
    """Return whether two questions ask the same. A miss costs a search and a false match a wrong answer.

    So words keep their order and their endings, and only those listed here are ever passed over.
    """
    first, second = _words(one), _words(other)
    return bool(first) and (first == second or _is_inverted(first, second) or _is_inverted(second, first))


def _words(question: str) -> list[str]:
    text = _AFTER_WORD.sub("", unicodedata.normalize("NFC", question).replace("’", "'").replace("？", "?"))
    text = _COURTESY.sub("", " ".join(word.lower() if _CAPITALISED.fullmatch(word) else word for word in text.split()))
    for short, long in _SPELT_OUT:
        text = short.sub(long, text)
    return [word for word in text.split() if word != "the"]


def _is_inverted(direct: list[str], reported: list[str]) -> bool:
    """Return whether they differ as "what port does staging use" and "(tell me) what port staging uses" do."""
    if "does" not in direct or len(direct) != len(reported) + 1:
        return False
    at = direct.index("does")
    changed = [i for i, word in enumerate(direct[:at] + direct[at + 1 :]) if word != reported[i]]
    if len(changed) != 1 or changed[0] <= at:  # a subject stands between "does" and its verb
        return False
    verb = direct[changed[0] + 1]
    return reported[changed[0]] in (f"{verb}s", f"{verb}es", {"have": "has"}.get(verb))
