"""Whether two questions ask the same thing. A miss costs a search and a false match a wrong answer, so it errs to no.

Words keep their order and their endings, and only those listed here are ever passed over.
"""

import re
import unicodedata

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


def family(question: str) -> str:
    """The same for equivalent questions, and for few others."""
    return " ".join(word[:2] for word in _words(question) if word != "does")


def equivalent(one: str, other: str) -> bool:
    first, second = _words(one), _words(other)
    return bool(first) and (first == second or _is_inverted(first, second) or _is_inverted(second, first))


def _words(question: str) -> list[str]:
    text = _AFTER_WORD.sub("", unicodedata.normalize("NFC", question).replace("’", "'").replace("？", "?"))
    text = _COURTESY.sub("", " ".join(word.lower() if _CAPITALISED.fullmatch(word) else word for word in text.split()))
    for short, long in _SPELT_OUT:
        text = short.sub(long, text)
    return [word for word in text.split() if word != "the"]


def _is_inverted(direct: list[str], reported: list[str]) -> bool:
    """As "what port does staging use" is of "(tell me) what port staging uses"."""
    if "does" not in direct or len(direct) != len(reported) + 1:
        return False
    at = direct.index("does")
    changed = [i for i, word in enumerate(direct[:at] + direct[at + 1 :]) if word != reported[i]]
    if len(changed) != 1 or changed[0] <= at:  # a subject stands between "does" and its verb
        return False
    verb = direct[changed[0] + 1]
    return reported[changed[0]] in (f"{verb}s", f"{verb}es", {"have": "has"}.get(verb))
