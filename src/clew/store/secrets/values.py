"""Where a named value begins and ends, and whether it is a secret under that name."""

import re

from clew.store.secrets.names import SILENT, SecretName, read_name, words_of
from clew.store.secrets.randomness import Look, is_noise, look_of
from clew.words import word_set

Span = tuple[int, int]
REACH = 160  # characters of a line or a sentence that are read around a name
QUOTE = r"""\\{0,7}+["'`]"""  # a quotation mark, under any layers of JSON
BREAK = r"(?:\r?\n|\\{1,7}+[nr])"
_SCHEME = r"(?P<scheme>(?i:bearer|basic|token|bot|apikey)\ )?+"
QUOTED = re.compile(
    rf"""(?:[bfruL@]|br)?(?P<quote>\"\"\"|{QUOTE})(?![\s,:;)\]}}]|\.\$|\+[A-Za-z_.]{{1,24}}+[+()]){_SCHEME}
    (?P<value>(?:(?!(?P=quote))(?:\\.|[^\r\n\\]))++)""",
    re.VERBOSE,
)
# Up to trailing punctuation, or the next pair of a query or a connection string.
BARE = re.compile(
    rf"""{_SCHEME}(?P<value>(?:[,;&.:)\]}}]*+(?!(?<=[,;&])[\w-]{{1,40}}+(?:\ \w{{1,20}}+)?=)
    (?:[^\s"'`\\,;&.:)\]}}<，。、；）]|<(?![/a-z]{{1,20}}+[>\ ])))++)""",
    re.VERBOSE,
)
VARIABLE = r"[&*@$!]{0,2}[^\W\d]\w*+"
EXPRESSION = re.compile(
    rf"""(?!(?:[A-Z][\w.]*\d|[\w.]*\d[\d!?])[!?]?\Z)  # Blue.Heron7 is a password
    {VARIABLE}(?:(?:[?!]?\.|->|::)[^\W\d]\w*+[?!]?)++(?:[(\[<{{,;)}}]|\.\(|\Z)
    | {VARIABLE}[!.]?[(\[<{{]
    | [(\[{{|>=/\\] | [\w.]*+[,|&<\]}}]++[a-z_]++[:=.(] | [-+~!][(a-z_]""",
    re.VERBOSE,
)
_RUN = re.compile(rf"""({QUOTE})?+([^\s"'`\\]{{8,64}}?)(?(1)\1|[.,;]?(?=\s|\Z|\\+n|\\*"))""")
_IN_PATH = re.compile(r"([\w!-]{12,200}+)(?:/[^\s.]{1,200}+)?\.[a-z]{2,4}")
LINE_END = re.compile(rf"""[ \t]*+(?:\Z|{BREAK}|(?<=\s)\#|\\*")""")


def before_path(text: str, start: int, end: int) -> int:
    """Return where a value ends, if it only has a file's extension or the rest of a path after it."""
    found = _IN_PATH.fullmatch(text, start, end)
    least = Look.MIXED if text.endswith(".md", start, end) else Look.RANDOM  # the name of an entry
    return found.end(1) if found and look_of(found[1]) >= least else end


def noise_at(text: str, at: int, name: SecretName) -> Span | None:
    """Return the span of a generated password that starts here, if one does."""
    run = _RUN.match(text, at)
    if not run or not is_noise(value := run[2]) or (name.least == Look.RANDOM and name.word != "key"):
        return None
    is_balanced = all(value.count(one) == value.count(other) for one, other in ("()", "[]", "{}"))
    is_code = is_balanced and EXPRESSION.match(value) and not re.search(r"\w[@#$%^]|[!&*+=?^%#@]{2}", value)
    return None if not run[1] and (is_code or text[run.end() : run.end() + 1] in ("'", '"')) else run.span(2)


def is_unclosed(text: str, start: int, end: int) -> bool:
    """Whether a value that ends its line has a bracket that no code would leave open, as `k9[w2!rT` has."""
    value = text[start:end][:REACH]
    is_open = re.fullmatch(r"[^)\]}>,]*[(\[{<][^)\]}>,]{2,}", value) and re.search(r"\d", value)
    return bool(is_open and LINE_END.match(text, end) and text[end : end + 1] != '"' and look_of(value) >= Look.MIXED)


SHORTEST = 6  # characters of a mixed value that only its look marks
HASH = re.compile(r"[a-f\d]{7,64}|[a-f\d]{8}(?:-[a-f\d]{4}){3}-[a-f\d]{12}")


GRAMMAR = word_set("""a an the of to for is are in on and or with from if as by at it be can will must should not
    use only no your please""")
# What follows a name without being its value: types, keywords, and what is said of a password.
PLAIN = (
    word_set("""str string int bytes bool boolean any text await new number object unknown char varchar void self
    this value data result input args lambda function yield typeof auto default read write include omit env prompt
    wrong right correct incorrect empty blank valid invalid weak strong short long secure insecure safe unsafe secret
    private public unique random known given shown sent set kept lost stolen broken written chosen forgotten same
    present absent different mandatory necessary enough elsewhere below above there here plaintext cleartext fine
    temporary compulsory unchanged complex simple stale current latest ready requires""")
    | GRAMMAR
)
_RUN_TOGETHER = re.compile(r"[a-z]{2,40}(?:pass(?:word|wd)?|pwd?|secret)(?:key|token)?\d?|Password\d")
_EVERYDAY = word_set("auth authorization cookie pass")  # in a sentence, these are seldom followed by a secret


def fits(spelt: str, name: SecretName, value: str, least: Look = Look.WORDS) -> bool:
    """Whether a value looks enough like a secret for this name, and at least as much as `least`."""
    look, least = look_of(value), max(least, name.least)
    if value.isdigit() and not name.is_password:
        return name.least == Look.WORDS and len(value) >= SHORTEST
    if value.isdigit():
        return 4 <= len(value) <= 20 and (least == Look.WORDS or name.word != "pass")
    if look < least or name.word == "pin" or (spelt == "pass" and HASH.fullmatch(value)):
        return False
    if least >= Look.MIXED and len(value) < SHORTEST:
        return False
    if name.least == Look.RANDOM and not re.search(r"[A-Za-z\d]{12}", value):
        return False
    return look == Look.RANDOM or not _is_label(spelt, name, value, look)


def _is_label(spelt: str, name: SecretName, value: str, look: Look) -> bool:
    """Whether a value only names the secret or speaks of it, as a field's name, a prompt or a translation does."""
    words, own = words_of(value[:REACH]), words_of(spelt)
    if look == Look.MIXED:
        return bool(re.fullmatch(r"[A-Z][A-Z\d]*(?:_[A-Z\d]+)+|[a-z]+(?:_[a-z]+)+\d", value)) and name.word in words
    if " " in value:
        is_title = name.word in words and not re.search(r"\d", value)
        return name.least > Look.WORDS or is_title or is_prose(value) or value[-1] in ".:?"
    if is_boast(value):
        return False
    told = read_name(value[:REACH])
    is_constant = value.isupper() and "_" in value
    is_echo = (set(words) <= set(own) and name.word in words) or (
        (len(own) > 1 or spelt.isupper()) and "".join(words).endswith("".join(own[-2:]))
    )
    is_translation = (
        told.is_password
        and not spelt.isupper()
        and (len(words) == 1 or bool(set(words) & {"new", "current", "confirm"}))
    )
    is_foreign = not value.isascii() and not (spelt.isupper() and value.islower())
    return is_constant or is_echo or is_translation or is_foreign or (name.word in words and told is SILENT)


def is_boast(value: str) -> bool:
    """Whether a value is spelt as a variable is, but as only a password would be: `my_secure_password`, `topsecret`."""
    words = words_of(value[:REACH])
    return bool(_RUN_TOGETHER.fullmatch(value)) or (len(words) > 2 and words[0] in ("my", "super", "very", "this"))


def is_prose(phrase: str) -> bool:
    words = phrase[:REACH].lower().split()
    is_sentence = len(words) > 2 and not GRAMMAR.isdisjoint(words)
    return is_sentence or not phrase.isascii() or read_name(phrase[:REACH]).is_password


def fits_in_prose(spelt: str, name: SecretName, value: str, least: Look) -> bool:
    is_code = EXPRESSION.match(value) and not re.fullmatch(r"[\w+/.-]{30,}=*", value)
    is_name = re.fullmatch(r"[A-Za-z_]+|[a-z_]+=.*[^=]|[a-z]+\d?(?:[_/-][a-z]+\d?)+|[A-Z\d]+(?:_[A-Z\d]+)+|#\d+", value)
    is_letters = value.isalpha() and look_of(value) == Look.RANDOM and len(re.findall("[A-Z]+", value)) > 2
    if is_code or (is_name and not is_letters and not is_unmistakable(value)):
        return False
    if name.least == Look.RANDOM or (name.least == Look.MIXED and name.word in _EVERYDAY):
        return is_unmistakable(value) and fits(spelt, name, value)
    return fits(spelt, name, value, least) and not (name.word.endswith("token") and value.isdigit())


def is_unmistakable(value: str) -> bool:
    """Whether a value is random in a way that hashes, ids, paths and long names are not."""
    runs = re.findall(r"[A-Z]+|[a-z]+|\d+", value[:REACH])
    kinds = {"d" if run.isdigit() else "u" if run.isupper() else "l" for run in runs}
    is_mixed = len(kinds) == 3 and sum(map(str.isdigit, runs)) > 1 and len(value) >= 12
    return (
        is_mixed
        and not re.search(r"[(=]\w|\A(?:[A-Za-z][a-z]{1,7}_|0x|[A-Z]?[a-z]{3,}\.[a-z]{3})", value[:REACH])
        and look_of(value) == Look.RANDOM
    )
