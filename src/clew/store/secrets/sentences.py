"""Find the secret that a sentence gives, as in "the password for staging is X"."""

import re
from collections.abc import Iterator

from clew.store.secrets.values import (
    BARE,
    GRAMMAR,
    PLAIN,
    QUOTE,
    REACH,
    SHORTEST,
    UNSPACED,
    Look,
    SecretName,
    Span,
    before_path,
    fits,
    fits_in_prose,
    is_about,
    is_unclosed,
    is_unmistakable,
    look_of,
    noise_at,
)
from clew.words import word_set

_SENTENCE_WORDS = 14

_PIECE = re.compile(
    rf"""(?!'s\s)(?P<quote>{QUOTE}|[“「«])(?P<quoted>[^\s"'`”」»\\][^\n"'`”」»\\]{{0,200}}+)(?:(?P=quote)|[”」»])
    | (?P<end>[.?!;](?=\s|\Z)(?!\ [Ii]t(?:'s|\ is)\ )|[。\n{{}}]|\\+n|\[masked\]|:=)
    | (?P<link>(?:[:=/]|-+>?|'s)(?=\s)|[：→—–是为為は은는]|改成|设成) | (?P<comma>,\ )
    | (?P<word>(?:(?!'s\s)[.,;:'(\[]*+[!#-&*+\-/0-9<-Z^_a-z|~À-ɏ])++) | (?:(?![是为為は은는改设])[^\W\x00-ɏ])++""",
    re.VERBOSE,
)


_IS = word_set("is was are be it's that's ist lautet war es era est é è jest är adalah là это")
_TO = word_set("to auf zu a à en por para na naar на")
_FILLERS = word_set("now still just currently always actually simply jetzt nun ahora maintenant désormais agora ora nu")
_CHANGE = re.compile(
    r"(?i)\b(?:(?:re)?set|chang|updat|rotat|switch|[gä]e?ä?nder|cambi|mud|alter|troq|zmien|[си]з?мени|поменя)"
)
_GOES_ON = re.compile(r"[ \t]|[,?:] |:\*\*|'s |[^\x00-\x7f]")
_BEFORE = re.compile(r"""["'`]?([^\s"'`]{6,80}+)["'`]? (?:as|is|als|como|comme) (?:[A-Za-z]+ ){0,3}\Z""")
_LAST_WORDS = re.compile(r"(?:[a-z]{3,20}+(?: [a-z]{3,20}+){2,5}+|[A-Za-z-]{6,60}+)(?=[.,!]?(?:\Z|\n\n|\n\Z)|[.,]\s)")
_SUPPOSED = re.compile(r"(?i)\b(?:if|when|whether|unless|that|where|because|since|until|no|not|an?)\b|#|//|\*")
_PARTICIPLE = re.compile(r"(?:ed|ing|ble|ive|al|ly|less|ous|ic|ary|ent)\Z")


def told_in_sentence(
    text: str, start: int, end: int, spelt: str, name: SecretName
) -> Iterator[tuple[Span | None, int]]:
    if span := _in_sentence(text, start, end, spelt, name):
        whole = BARE.match(text, span[0]) if span[1] == end + REACH else None  # it goes on beyond what was read
        yield (span[0], last := max(span[1], whole.end() if whole else 0)), last


def _in_sentence(text: str, start: int, end: int, spelt: str, name: SecretName) -> Span | None:
    """Return the value in the rest of a sentence: after "is" or the like, next to the name, or unmistakable."""
    lead = re.split(r"[.?!]\s|\n", text[max(start - REACH // 2, 0) : start])[-1]
    if (
        name.least <= Look.MIXED
        and (before := _BEFORE.search(lead))
        and fits_in_prose(spelt, name, before[1], Look.MIXED)
    ):
        return start - len(lead) + before.start(1), start - len(lead) + before.end(1)
    if spelt.lower() not in UNSPACED and not _GOES_ON.match(text, end):
        return None
    is_beside = (name.is_password and spelt != "pass") or spelt.isupper()
    is_changed, last, count = _CHANGE.search(lead), "", 0
    for piece in _PIECE.finditer(text, end, end + REACH):
        is_next = last in _IS or (not last and is_beside)
        if is_next and (noise := noise_at(text, text.rfind(" ", end, piece.start()) + 1, name)):
            return noise
        value = piece["quoted"] or piece["word"] or ""
        if piece["end"] or "[masked]" in value or count > _SENTENCE_WORDS or (not count and is_about(value)):
            break
        if not value:
            last, count = "is" if piece["link"] or (last == "is" and not piece["comma"]) else "…", count + 1
            continue
        first, stop = piece.span("quoted" if piece["quoted"] else "word")
        value = text[first : (stop := before_path(text, first, stop))]
        if piece["word"] and re.search(r"\w[(\[]", value) and not is_unclosed(text, first, stop):
            break  # this is code
        is_linked = last in _IS or (last in _TO and (bool(is_changed) or not name.word.isascii()))
        is_listed = "," in text[end:first] and text[first - 3 : first - 1] == ": "  # as an object's next field is
        if (
            is_linked
            and piece["quoted"]
            and not is_listed
            and (name.is_password or (name.least == Look.WORDS and spelt.lower() != "secret"))
            and fits(spelt, name, value)
            and value not in PLAIN
        ):
            return first, stop
        if is_linked or not last:
            least = Look.MIXED if is_linked or is_beside else Look.RANDOM
            is_symbol = not is_linked and re.match(r"[A-Z]{2,}\d*_|[A-Z]+-[A-Z]", value)
            is_told = not is_symbol and fits_in_prose(spelt, name, value, least)
            is_told = is_told or (is_linked and is_unclosed(text, first, stop))
            if is_told and (is_linked or not value.isdigit() or name.word == "pin" or len(value) >= SHORTEST):
                return first, stop
            if not last and piece["quoted"] and spelt.isupper() and fits(spelt, name, value):  # SQL, or C's #define
                return first, stop
            if last == "is" and name.word in ("password", "passphrase") and (words := _chosen(text, lead, first)):
                return words
        elif name.least <= Look.MIXED and is_unmistakable(value) and fits_in_prose(spelt, name, value, Look.RANDOM):
            return first, stop
        is_changed = is_changed or _CHANGE.match(value)
        last, count = last if value.lower() in _FILLERS else value.lower(), count + 1
    return None


def _chosen(text: str, lead: str, at: int) -> Span | None:
    """Plain words that end the sentence, as in "the wifi password is swordfish.", and not "if it is wrong."."""
    found = _LAST_WORDS.match(text, at)
    if not found or _SUPPOSED.search(lead) or look_of(found[0]) == Look.STAND_IN:
        return None
    words = re.split("[ -]", found[0].lower())
    said = PLAIN if len(words) < 3 else GRAMMAR
    return None if any(word in said or _PARTICIPLE.search(word) for word in words) else found.span()
