"""Where a value begins and ends, in settings, code and sentences alike."""

import re

from clew.trace.secret_names import Name
from clew.trace.secret_values import Look, is_noise, look_of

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
    """Where a value ends, if it only has a file's extension or the rest of a path after it."""
    found = _IN_PATH.fullmatch(text, start, end)
    least = Look.MIXED if text.endswith(".md", start, end) else Look.RANDOM  # the name of an entry
    return found.end(1) if found and look_of(found[1]) >= least else end


def noise_at(text: str, at: int, name: Name) -> Span | None:
    """A generated password, whole."""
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
