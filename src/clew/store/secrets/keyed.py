"""What is masked before a step's key is made. What `spans` matches is part of the stored format, and never changes.

Stored text is masked by `shaped` alone of these, since the others take much code for secrets.

Patterns are tried only where a cheap search finds a trigger, which keeps ordinary text fast. Their repeats
are bounded, consumed by the match, or stopped by the next trigger, which keeps any text linear.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache

_REACH = 40  # how far back from a trigger a name is read; real names are shorter
_SHORTEST_TOKEN = 8  # lexers have tokens too, so a shorter one must hold a digit to count

# Every prefixed key is a long word, so one search over the text's shape stands in for a trigger per vendor.
_SHAPE = bytes(ord("x" if re.match(rb"[\w.-]", bytes([byte])) else " ") for byte in range(256))
_LONG_WORD = re.compile(b"x" * 20 + b"x*")
VENDORS = r"""(?:
      (?:[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|gl(?:pat|rt|dt|ptt)-|xox[abeprs]-|xapp-|AIza|GOCSPX-)[\w-]{16,}
    | (?:sk-|xai-|pplx-|tvly-|lsv2_|dckr_pat_|ya29\.|hvs\.)(?=[a-z_-]*[A-Z\d])[\w-]{20,}
    | (?:hf|npm|gsk|r8|whsec|shpat|dop_v1|lin_api)_[A-Za-z\d]{24}[\w-]* | (?:AKIA|ASIA)[A-Z\d]{16}(?![\w-])
    | pypi-Ag[\w-]{30,} | SG\.[\w-]{16,}\.[\w-]{16,} | eyJ[\w-]{8,}\.[\w-]{2,}(?:\.[\w-]*)+)"""
_PREFIXED = re.compile(rf"(?a)(?:(?<![\w-])|(?<=\\[nrt])|(?<=%3D|%20)){VENDORS}", re.VERBOSE)

# These and the patterns below read lower-cased text, starting at their trigger.
GAP = r"(?:\s|\\++[nr])*+"
_WORD = r"""[^\s"'\\]{1,200}+"""
_PEM_WHOLE = r"(?:[^-]|-(?!----))++(?=-----end)"
_PEM_CUT = rf"(?:{GAP}(?:(?:proc-type|dek-info):\ [\w,-]+|(?:[a-z\d+/=]|\\/){{16,}}+|[a-z\d+/=]++(?![ :])))++"
_FORMS = {
    "-----begin ": rf"""[a-z\d ]{{0,20}}private\ key(?:\ block)?-----(?=[^-]{{0,80}}?(?:[a-z\d+/]{{16}}|proc-type))
                       {GAP}({_PEM_WHOLE}|{_PEM_CUT})""",
    "://": r"""(?:[^\s:/"'\\\[]*+:(?![${<*]|%s|\d+[?,])([^\s/"'\\]+)@
               |(?:hooks\.slack\.com/[a-z]+|discord(?:app)?\.com/api/webhooks)/([\w/-]{16,}))""",
    "curl ": r"""(?:(?!curl\ )[^\n]|(?<=\\)\n)*?(?<=\s)(?:-u\ ?|--user[ =])\\*["']?[\w.@+-]*:(?![${<])([^\s"'\\]+)""",
    "bearer ": r"(?=[a-z_.~+/-]{0,40}\d)([\w.~+/-]{16,}=*)",
    "password>": r"""(?![$%{\s]|\*\*|\.\.)([^<>\r\n]{1,200}+)<\\?/[\w:.-]{0,40}password>""",
    "machine ": rf"""\ *+[\w.:-]++{GAP}(?:login\ ++{_WORD}{GAP}|(?=password\ ++{_WORD}{GAP}login\ ))
                    password\ ++(?![${{<])({_WORD})""",
    "cookie": r"""(?:\\*["'])?:\ *(?:\\*["'])?([\w.-]+=(?![${<])(?:(?<==)"[^\s";,]+"|[^\r\n"'\\])+)""",
}
_PATTERNS = {trigger: re.compile(re.escape(trigger) + form, re.VERBOSE) for trigger, form in _FORMS.items()}

# These read the text as it is, since case tells `-p` from `-P` and a setting from a variable.
ARGUMENT = r"""(?:\\{0,7}+["'])?+(?![${<])((?<=')[^'\n]{1,200}+(?=')|(?<=")[^"\\\n]{1,200}+(?=\\*")|[^\s"'`\\;|]++)"""
_RANDOM = r"(?=[\w+/-]{0,40}?(?=[A-Za-z]{0,20}\d)(?=\d{0,20}[A-Za-z])[A-Za-z\d]{12})[\w+/-]++={0,2}(?![(\[]|\.\w)"
_CASED_FORMS = {
    "_KEY": rf"""(?<!PUBLIC_KEY)(?:\\{{0,7}}["']\]?)?[ \t]*+[:=][ \t]*+(?:\\{{0,7}}["'])?({_RANDOM})""",
    "mysql": rf"""[a-z]{{0,8}}\ (?:(?!mysql[a-z]{{0,8}}\ )[^\n|;&]|(?<=\\)\n)*?(?<=\s)-p
                 (?!\d+:\d|(?:rint[0f]?|ath|erm|rune)\s){ARGUMENT}  # not a port of Docker's, nor a test of find's""",
    "sshpass ": rf"(?:-v\ )?-p\ ?{ARGUMENT}",
    "密码": r"""[是为:：][\ :：]{0,3}+["'“`]?+(?![${<])(?=[A-Za-z_.-]{0,40}[\d!@\#%^&*])
               ((?:[.,;]?[A-Za-z\d_!@\#$%^&*+=?~/-]){4,})""",
}
_CASED = {trigger: re.compile(re.escape(trigger) + form, re.VERBOSE) for trigger, form in _CASED_FORMS.items()}
_COMMANDS = {"mysql", "sshpass "}
ESCAPED_TRIGGER = json.dumps("密码").strip('"')  # as it stands in JSON text, until that is decoded

_STEMS = ("pass", "pwd", "secret", "token", "key", "auth", "cookie", "credential")
_SECRET_NAME = re.compile(
    r"""(?:pass(?:word|wd|phrase)|(?:db|smtp|mail|user|admin|ssh)_?pass|pwd|secret|authorization|[_-]auth|cookie
    |credentials?|(?<!page)(?<!page_)(?<!next)(?<!next_)(?<![be]os_)(?<!pad_|unk_)token
    |(?:api|access|secret|private|account|auth|client|signing|encryption|master|license)[ _-]?key(?:_base)?)\Z""",
    re.VERBOSE,
)
_NAME_END = re.compile(
    r"""(\w{3,16}+)(?:\\*+["']\]?|\*\*)?
    (?P<link>[ \t]*+(?::\ ?str\ ?=|:=|=>|=(?!=)|:(?!:)(?:\*\*\ )?)[ \t]*+|(?:\ for\ \S{1,40})?\ is:?\ |\ +)""",
    re.VERBOSE,
)
# Stand-ins such as $TOKEN or <key>, paths and addresses are not values.
_VALUE = re.compile(
    r"""(?:[bfr]?(?P<quote>\\{0,7}["'`])(?![\s,:;)\]}]|\+[\w.]+[+)]))?+(?P<scheme>(?:bearer|basic|token)\ )?+
    (?!\$[{(a-z_]|[{<]|%[s(]|\*\*|\.\.|[.~]/|/[a-z]+/|https?:|(?:none|null|nil|true|false|undefined)\b)
    (?P<value>(?(quote)(?:(?!(?P=quote))(?:\\.|[^\r\n\\]))++
    |(?![-(\[|>=]|[\w.]++[(\[<])  # flags, calls and subscripts
     (?:[,;&.)\]}]*+(?!(?<=[,;&])[\w-]+=)[^\s"'`\\,;&.)\]}])++))  # up to trailing punctuation or the next pair""",
    re.VERBOSE,
)
_CODE_WORD = re.compile(r"(?:str|string|int|bytes|bool|boolean|any|text|await|new|not)\Z|[A-Z][a-z]+[A-Z]|.*[_.]")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name[-_REACH:].lower()))


def is_key_setting(name: str, value: str) -> bool:
    return name.endswith("_KEY") and bool(_CASED["_KEY"].match(f"{name}={value}", len(name) - len("_KEY")))


def spans(text: str) -> Iterator[tuple[int, int]]:
    yield from shaped(text)
    for trigger in _CASED.keys() - _COMMANDS:
        if trigger in text:
            yield from (found.span(1) for found in _CASED[trigger].finditer(text))
    low = text.encode("ascii", "replace").lower().decode()
    for stem in _STEMS:
        if stem in low:
            yield from _assigned(stem, text, low)


@lru_cache(maxsize=2)  # a text is masked twice in a row: to be stored, and for its key
def shaped(text: str) -> tuple[tuple[int, int], ...]:
    """Find the secrets that their own shape marks, or their place in an address, a header or a command."""
    return tuple(_shaped(text))


def _shaped(text: str) -> Iterator[tuple[int, int]]:
    raw = text.encode("ascii", "replace")  # one byte a character, so offsets hold; str.lower can change a length
    low = raw.lower().decode()
    for word in _LONG_WORD.finditer(raw.translate(_SHAPE)):
        for key in _PREFIXED.finditer(text, *word.span()):
            yield key.span()
    for trigger, pattern in _PATTERNS.items():
        if trigger in low:
            yield from (found.span(found.lastindex or 0) for found in pattern.finditer(low))
    for trigger in _COMMANDS:
        if trigger in text:
            yield from (found.span(1) for found in _CASED[trigger].finditer(text))


def _assigned(stem: str, text: str, low: str) -> Iterator[tuple[int, int]]:
    """Find the values given to secrets' names by an assignment, a flag or a sentence."""
    done = 0
    while (at := low.find(stem, done)) >= 0:
        done, back = at + 1, max(0, at - _REACH)
        if not (tail := _NAME_END.match(low, at)) or not _SECRET_NAME.search(low, back, tail.end(1)):
            continue
        name = re.split(r"[^\w?&;-]", text[back : tail.end(1)])[-1]
        if (tail["link"].strip() or name.startswith("--")) and (found := _VALUE.match(low, tail.end())):
            done = found.end()
            if _is_secret(name, tail["link"], found, text):
                yield found.span("value")


def _is_secret(name: str, link: str, found: re.Match[str], text: str) -> bool:
    """Tell a literal from a variable, a type or the next word of a sentence."""
    value, after = text[found.start("value") : found.end()], text[found.end() : found.end() + 1]
    wordy = re.fullmatch(r"[^\W\d]+(?:[./-][^\W\d]+)*[:?!]?|\w+\.[a-z_][\w.]*|[^\w]+", value)
    if re.fullmatch(r"\w*[tT]oken", name) and len(value) < _SHORTEST_TOKEN:
        return not wordy and not value.isdigit() and len(value) > 3
    if found["quote"] or found["scheme"]:
        return True
    if " is" in link or (link.strip() == "=" and link != "="):  # prose, or the spaced `=` of code
        return not wordy and not ("=" in link and re.fullmatch(r"[a-z_]+\d?", value) and name[-3:] in value)
    if name.isupper() and link == "=":  # an environment variable
        return value != name
    if not wordy or re.search("[?&;]", name):  # query and connection strings hold no variables
        return True
    ends_line = after in ("", "\r", "\n", "\\", '"') or (after in " ';" and ":" not in link)
    return ends_line and value.lower() != name.lower().lstrip("-") and not _CODE_WORD.match(value)
