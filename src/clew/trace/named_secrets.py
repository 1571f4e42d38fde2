"""Find the values that a telling name marks as secrets: in settings, code, commands and sentences.

This file reads the syntax. `secret_names` says how a value must look under a name, and `secret_values` how it looks.
Where the syntax leaves room for a variable or a word of prose, it must look one step more like a secret.
Only a bounded stretch is read around each name, or else it is skipped afterwards, which keeps any text linear.
"""

import re
from collections.abc import Iterator

from clew.trace.secret_names import SILENT, STEMS, UNSPACED, WIDE_STEMS, Name, is_about, read_name, words_of
from clew.trace.secret_values import Look, is_noise, look_of

Span = tuple[int, int]

_NAME_REACH = 60  # characters on each side of a stem
_REACH = 160  # characters of a line or a sentence that are read around a name
_SHORTEST = 6  # characters of a mixed value that only its look marks
_SENTENCE_WORDS = 14

_NAME_START = re.compile(r"(?:(?![nrt]\\)[\w-])*+")  # read backwards, up to an escaped line break
_NAME_END = re.compile(r"[\w-]*+")
_Q = r"""\\{0,7}+["'`]"""  # a quotation mark, under any layers of JSON
_BREAK = r"(?:\r?\n|\\{1,7}+[nr])"
_LINK = re.compile(
    rf"""(?:(?:\x1b|\\{{1,7}}+u001b)\[[\d;]{{0,12}}+[mK]){{0,4}}+ (?P<closed>(?!'s\ ){_Q}\]?|\*\*|\[\d*\]|\])?+
    (?: (?P<beside>,?\ ?(?:{_BREAK}\ {{0,40}}+)?(?:{_Q})?(?i:value)(?:{_Q})?\ ?[:=]\ ?)
      | (?P<fallback>\)?\ (?:\|\||\?\?|(?<=[)\]]\ )or|\{{\s{{1,40}}+default\ {{1,9}}+=)\ (?={_Q}))
      | (?P<block>:\ [|>]-?{_BREAK}\ {{1,40}}+)
      | (?P<compared>\ ?[=!]==?\ ?|\.equals\()
      | (?P<default>:-(?=[^\s}}]{{1,200}}+\}}))
      | (?P<equals>(?::\ ?[&\w][\w\[\]<>|?'. ]{{1,30}}?\ |:\ ?str|\ string\ |[ \t]{{0,40}}+)
                   (?:=>|[:?]?=|<-)[ \t]{{0,40}}+(?:\(?{_BREAK}\ {{1,40}}+(?={_Q}[^\n:]{{12,400}}+(?:\n|\Z)))?)
      | (?P<colon>[ \t]?(?::(?!:)|：)(?:\*\*)?[ \t]{{0,40}}+)
      | (?P<element>>(?:<!\[CDATA\[)?(?=[^<>\n]{{1,200}}+(?:\]\]>)?<\\?/))
      | (?P<call>\() | (?P<comma>,\ ?) | (?P<cell>\ {{1,40}}+\|\ {{1,40}}+) | (?P<space>[ \t]{{1,40}}+) )?""",
    re.VERBOSE,
)
_SCHEME = r"(?P<scheme>(?i:bearer|basic|token|bot|apikey)\ )?+"
_QUOTED = re.compile(
    rf"""(?:[bfruL@]|br)?(?P<quote>\"\"\"|{_Q})(?![\s,:;)\]}}]|\.\$|\+[A-Za-z_.]{{1,24}}+[+()]){_SCHEME}
    (?P<value>(?:(?!(?P=quote))(?:\\.|[^\r\n\\]))++)""",
    re.VERBOSE,
)
# Up to trailing punctuation, or the next pair of a query or a connection string.
_BARE = re.compile(
    rf"""{_SCHEME}(?P<value>(?:[,;&.:)\]}}]*+(?!(?<=[,;&])[\w-]{{1,40}}+(?:\ \w{{1,20}}+)?=)
    (?:[^\s"'`\\,;&.:)\]}}<，。、；）]|<(?![/a-z]{{1,20}}+[>\ ])))++)""",
    re.VERBOSE,
)
_VARIABLE = r"[&*@$!]{0,2}[^\W\d]\w*+"
_EXPRESSION = re.compile(
    rf"""(?!(?:[A-Z][\w.]*\d|[\w.]*\d[\d!?])[!?]?\Z)  # Blue.Heron7 is a password
    {_VARIABLE}(?:(?:[?!]?\.|->|::)[^\W\d]\w*+[?!]?)++(?:[(\[<{{,;)}}]|\.\(|\Z)
    | {_VARIABLE}[!.]?[(\[<{{]
    | [(\[{{|>=/\\] | [\w.]*+[,|&<\]}}]++[a-z_]++[:=.(] | [-+~!][(a-z_]""",
    re.VERBOSE,
)
_IDENTIFIER = re.compile(rf"{_VARIABLE}(?:(?<!\d)[?!])?(?:[,;)\]}}].*)?")
_RUN = re.compile(rf"""({_Q})?+([^\s"'`\\]{{8,64}}?)(?(1)\1|[.,;]?(?=\s|\Z|\\+n|\\*"))""")
_SHELL_DEFAULT = re.compile(r"\$\{[\w.]{1,60}+:[-=]?+(?!\?)([^\s{}]{1,200}+)\}")
_FALLBACK = re.compile(
    rf"""(?:\|\||\?\?|\?:|\bor\b|\b(?:unwrap_or|orElse|default)\ ?[(=:]
    |(?i:env|get|fetch|property)\w{{0,12}}\({_Q}[\w.-]{{1,60}}+{_Q},)\ ?(?=[b]?{_Q})""",
    re.VERBOSE,
)
_WRAPPER = re.compile(r"(?i)(?:new |\[\])?[\w.:]{0,40}?(?<!get)(?<!get_)(?:byte|str|string|some|from)\(|\[\s{0,40}+")
_FIRST_ARGUMENT = re.compile(r"\(?[^\n,()]{1,80}+, ?")
_NEXT_ITEM = re.compile(rf"{_Q},\s{{0,40}}+")
_LINE_START = re.compile(rf'(?:\A|{_BREAK}|: ?")(?: *\d+[\t:→|])?(?P<indent>[ \t>+-]*)(?:export )?[\w.-]*\Z')
_LINE_END = re.compile(rf"""[ \t]*+(?:\Z|{_BREAK}|(?<=\s)\#|\\*")""")
_PHRASE = re.compile(r"(?: [^\W_][\w!?@$%^*+]{0,30}+){1,6}+")
_NEXT_LINE = re.compile(rf"(?:{_BREAK}\s{{0,40}}+){{1,2}}+(?:```\w*\n)?`?([^\s`\"'\\]{{8,200}}+)`?(?=\Z|{_BREAK})")
_ACCOUNT = re.compile(r"""(?i)\buser(?:name)?["']? ?[:=]|\b(?:my|root|admin|db|wifi) \Z""")
_SETTER = re.compile(rf"(?i)(?:env|put|set|property|define|fetch)(?:\.get)?\({_Q}[\w.]*\Z")
_GLUED = re.compile(r"[-_]([A-Za-z\d]{12,}+)")
_HASH = re.compile(r"[a-f\d]{7,64}|[a-f\d]{8}(?:-[a-f\d]{4}){3}-[a-f\d]{12}")

_PIECE = re.compile(
    rf"""(?!'s\s)(?P<quote>{_Q}|[“「«])(?P<quoted>[^\s"'`”」»\\][^\n"'`”」»\\]{{0,200}}+)(?:(?P=quote)|[”」»])
    | (?P<end>[.?!;](?=\s|\Z)(?!\ [Ii]t(?:'s|\ is)\ )|[。\n{{}}]|\\+n|\[masked\]|:=)
    | (?P<link>(?:[:=/]|-+>?|'s)(?=\s)|[：→—–是为為は은는]|改成|设成) | (?P<comma>,\ )
    | (?P<word>(?:(?!'s\s)[.,;:'(\[]*+[!#-&*+\-/0-9<-Z^_a-z|~À-ɏ])++) | (?:(?![是为為は은는改设])[^\W\x00-ɏ])++""",
    re.VERBOSE,
)


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_IS = _set("is was are be it's that's ist lautet war es era est é è jest är on adalah là это")
_TO = _set("to auf zu a à en por para in na naar на")
_FILLERS = _set("now still just currently always actually simply jetzt nun ahora maintenant désormais agora ora nu")
_CHANGE = re.compile(
    r"(?i)\b(?:(?:re)?set|chang|updat|rotat|switch|[gä]e?ä?nder|cambi|mud|alter|troq|zmien|[си]з?мени|поменя)"
)
_GOES_ON = re.compile(r"[ \t]|[,?:] |:\*\*|'s |[^\x00-\x7f]")
_BEFORE = re.compile(r"""["'`]?([^\s"'`]{6,80}+)["'`]? (?:as|is|als|como|comme) (?:[A-Za-z]+ ){0,3}\Z""")
_LAST_WORDS = re.compile(r"(?:[a-z]{3,20}+(?: [a-z]{3,20}+){2,5}+|[A-Za-z-]{6,60}+)(?=[.,!]?(?:\Z|\n\n|\n\Z)|[.,]\s)")
_SUPPOSED = re.compile(r"(?i)\b(?:if|when|whether|unless|that|where|because|since|until|no|not|an?)\b|#|//|\*")
_GRAMMAR = _set("""a an the of to for is are in on and or with from if as by at it be can will must should not use only
    no your please""")
# What follows a name without being its value: types, keywords, and what is said of a password.
_PLAIN = (
    _set("""str string int bytes bool boolean any text await new number object unknown char varchar void self
    this value data result input args lambda function yield typeof auto default read write include omit env prompt
    wrong right correct incorrect empty blank valid invalid weak strong short long secure insecure safe unsafe secret
    private public unique random known given shown sent set kept lost stolen broken written chosen forgotten same
    present absent different mandatory necessary enough elsewhere below above there here plaintext cleartext fine
    temporary compulsory unchanged complex simple stale current latest ready requires""")
    | _GRAMMAR
)
_PARTICIPLE = re.compile(r"(?:ed|ing|ble|ive|al|ly|less|ous|ic|ary|ent)\Z")
_EVERYDAY = _set("auth authorization cookie pass")  # in a sentence, these are seldom followed by a secret
_COMMANDS = _set("""psql pg_dump pg_restore mysql npm npx yarn pnpm node python python3 pytest make docker go cargo java
    mvn gradle bash sh sudo ruby rails rake bundle php uv poetry flask terraform kubectl helm ssh git curl""")


def spans(text: str) -> Iterator[Span]:
    low = text.replace("İ", "i").lower()  # the one letter that would change the length
    for stem in _stems(text):
        done = 0
        while (at := low.find(stem, done)) >= 0:
            start, end = (at, at + len(stem)) if stem in UNSPACED else _name_around(text, at, at + len(stem.strip()))
            done = end
            if (name := _read(text, start, end)) is not SILENT:
                for span, read in _values(text, start, end, name):
                    done = max(done, read)
                    if span:
                        yield span


def is_mentioned(text: str) -> bool:
    """Whether a text may hold a telling name at all."""
    return any(map(text.lower().__contains__, _stems(text)))


def is_secret(name: str, value: str) -> bool:
    """Whether a string that data holds under this name is a secret."""
    told = read_name(name[-2 * _NAME_REACH :])
    return told is not SILENT and _fits(name, told._replace(least=_in_setting(told)), value)


def _stems(text: str) -> list[str]:
    return STEMS if text.isascii() else STEMS + WIDE_STEMS


def _name_around(text: str, start: int, end: int) -> Span:
    before = _NAME_START.match(text[max(start - _NAME_REACH, 0) : start + 1][::-1], 1)
    after = _NAME_END.match(text, end, end + _NAME_REACH)
    assert before and after  # both match the empty string
    return start - len(before[0]), after.end()


def _read(text: str, start: int, end: int) -> Name:
    """The word before counts where it is part of the name, as in "API key" or `api.key`."""
    name = text[start:end]
    low = name.lower()
    if low in UNSPACED:
        return read_name(low.replace(" ", ""))
    if low in ("key", "token", "passe", "code") and start and text[start - 1] in " .":
        return read_name(f"{text[max(start - 20, 0) : start - 1].rpartition(' ')[2]} {name}")
    is_of_map = low == "key" and text[start - 1 : start] not in ("?", "&")
    is_verdict = name == "PASS" and text[end : end + 1] != "="
    is_folder = name == "PWD" and text[start - 1 : start] != ";"  # and no part of a connection string
    if is_of_map or is_verdict or is_folder:
        return SILENT
    is_of_account = low == "pass" and _ACCOUNT.search(text, max(start - _NAME_REACH, 0), start)
    return read_name("user pass" if is_of_account else name)


def _in_setting(name: Name) -> Look:
    """A lexer's token is never set in the environment, an address or a flag."""
    return Look.WORDS if name.least == Look.MIXED and name.word.endswith("token") else name.least


def _after_scheme(name: Name) -> Look:
    """Outside a header, "token" and "basic" are ordinary words."""
    return Look.WORDS if name.word == "authorization" else Look.MIXED


def _fits(spelt: str, name: Name, value: str, least: Look = Look.WORDS) -> bool:
    """Whether a value looks enough like a secret for this name, and at least as much as `least`."""
    look, least = look_of(value), max(least, name.least)
    if value.isdigit():
        return name.is_password and 4 <= len(value) <= 20 and (least == Look.WORDS or name.word != "pass")
    if look < least or name.word == "pin" or (spelt == "pass" and _HASH.fullmatch(value)):
        return False
    if least >= Look.MIXED and len(value) < _SHORTEST:
        return False
    if name.least == Look.RANDOM and not re.search(r"[A-Za-z\d]{12}", value):
        return False
    return look == Look.RANDOM or not _is_label(spelt, name, value, look)


def _is_label(spelt: str, name: Name, value: str, look: Look) -> bool:
    """Whether a value only names the secret or speaks of it, as a field's name, a prompt or a translation does."""
    words, own = words_of(value[:_REACH]), words_of(spelt)
    if look == Look.MIXED:
        return bool(re.fullmatch(r"[A-Z][A-Z\d]*(?:_[A-Z\d]+)+|[a-z]+(?:_[a-z]+)+\d", value)) and name.word in words
    if " " in value:
        is_title = name.word in words and not re.search(r"\d", value)
        return name.least > Look.WORDS or is_title or _is_prose(value) or value[-1] in ".:?"
    if _is_boast(value):
        return False
    told = read_name(value[:_REACH])
    is_constant = value.isupper() and "_" in value
    is_echo = (set(words) <= set(own) and name.word in words) or (
        (len(own) > 1 or spelt.isupper()) and "".join(words).endswith("".join(own[-2:]))
    )
    is_translation = (
        told.is_password
        and not spelt.isupper()
        and (len(words) == 1 or bool(set(words) & {"new", "current", "confirm"}))
    )
    return is_constant or is_echo or is_translation or not value.isascii() or (name.word in words and told is SILENT)


def _is_boast(value: str) -> bool:
    """Whether a value is spelt as a variable is, but as only a password would be: `my_secure_password`."""
    words = words_of(value[:_REACH])
    return len(words) > 2 and words[0] in ("my", "super", "very", "this")


def _is_prose(phrase: str) -> bool:
    words = phrase[:_REACH].lower().split()
    is_sentence = len(words) > 2 and not _GRAMMAR.isdisjoint(words)
    return is_sentence or not phrase.isascii() or read_name(phrase[:_REACH]).is_password


def _values(text: str, start: int, end: int, name: Name) -> Iterator[tuple[Span | None, int]]:
    """Each value that is read for a name: its span if it is a secret, and where the search may go on."""
    spelt = text[start:end]
    for glued in _GLUED.finditer(spelt, spelt.lower().rfind(name.word)):  # as in a file's name, which may be lower case
        is_random = look_of(glued[1]) == Look.RANDOM and len(re.findall(r"\d+", glued[1])) > 1
        is_id = name.word in ("auth", "login", "key") or _HASH.fullmatch(glued[1])
        if _is_unmistakable(glued[1]) or (is_random and not is_id):
            yield (start + glued.start(1), start + glued.end(1)), end
    link = _LINK.match(text, end)
    assert link
    kind, at = link.lastgroup, link.end()
    is_flag = spelt.startswith("--") and not link["closed"] and kind in ("space", "equals")
    gives = is_flag or kind in ("equals", "colon", "beside") or (kind == "call" and spelt.lower().startswith("set"))
    if gives and text[start - 1 : start] not in ("?", "&", ";") and (noise := _noise(text, at, name)):
        yield noise, noise[1]
    elif kind == "element":
        value = re.split(r"\]\]>|<", text[at : at + 210])[0]
        yield (at, at + len(value)) if _fits(spelt, name, value) else None, at
    elif kind in ("call", "comma", "compared") and (kind != "comma" or link["closed"]):
        is_setter = kind == "call" and spelt.lower().startswith(("set", "with"))
        is_default = kind == "comma" and _SETTER.search(text, max(start - _NAME_REACH, 0), start)
        least = Look.WORDS if is_setter or is_default else Look.RANDOM if name.least > Look.WORDS else Look.MIXED
        is_list = kind == "comma" and name.word in text[at : at + len(spelt) + 8]  # of fields
        yield from () if is_list else _literals(text, at, spelt, name, least)
        yield from _second_argument(text, at, spelt, name) if kind == "call" else ()
    elif kind in ("beside", "fallback", "block", "default", "equals", "colon", "cell") or is_flag:
        yield from _assigned(text, start, end, link, name)
    elif not spelt.endswith("-") and (below := _below(text, at, spelt, name, Look.RANDOM)):
        yield below, end
    elif kind == "space" and (directive := _directive(text, start, at, spelt, name)):
        yield directive, directive[1]
    elif "-" not in spelt or not spelt.islower() or name.least == Look.WORDS or name.word == "token":
        yield from _told(text, start, end + len(link["closed"] or ""), spelt, name)


def _noise(text: str, at: int, name: Name) -> Span | None:
    """A generated password, whole."""
    run = _RUN.match(text, at)
    if not run or not is_noise(value := run[2]) or (name.least == Look.RANDOM and name.word != "key"):
        return None
    is_balanced = all(value.count(one) == value.count(other) for one, other in ("()", "[]", "{}"))
    is_code = is_balanced and _EXPRESSION.match(value) and not re.search(r"\w[@#$%^]|[!&*+=?^%#@]{2}", value)
    return None if not run[1] and (is_code or text[run.end() : run.end() + 1] in ("'", '"')) else run.span(2)


def _literals(text: str, at: int, spelt: str, name: Name, least: Look) -> Iterator[tuple[Span | None, int]]:
    if not (found := _QUOTED.match(text, at)):
        return
    value = found["value"]
    if default := _SHELL_DEFAULT.fullmatch(text, *found.span("value")):
        yield default.span(1) if _fits(spelt, name, default[1]) else None, found.end()
    elif _fits(spelt, name._replace(least=_after_scheme(name)) if found["scheme"] else name, value, least):
        yield found.span("value"), found.end()
    elif len(value) > _REACH:  # a short one may hold a name and a secret of its own
        yield None, found.end() - _REACH


def _second_argument(text: str, at: int, spelt: str, name: Name) -> Iterator[tuple[Span | None, int]]:
    """As in `login("ana", "hunter2")`."""
    if name.word.startswith(("auth", "login", "credential")) and (user := _FIRST_ARGUMENT.match(text, at)):
        yield from _literals(text, user.end(), spelt, Name(Look.MIXED, True), Look.MIXED)


def _assigned(text: str, start: int, end: int, link: re.Match[str], name: Name) -> Iterator[tuple[Span | None, int]]:
    spelt, kind, at = text[start:end], link.lastgroup, link.end()
    is_tight = link[0] == "="
    in_query = is_tight and start > 0 and text[start - 1] in "?&;"
    is_setting = spelt.startswith("--") or in_query or (is_tight and spelt.isupper()) or kind in ("block", "default")
    if _QUOTED.match(text, at):
        yield from _literals(text, at, spelt, name, Look.MIXED if kind == "cell" else Look.WORDS)
        return
    if default := _SHELL_DEFAULT.match(text, at):
        yield default.span(1) if _fits(spelt, name, default[1]) else None, default.end()
        return
    if not (found := _BARE.match(text, at)):
        yield _below(text, at, spelt, name, Look.MIXED) if kind == "colon" else None, end
        return
    if re.fullmatch(r"[A-Za-z\d]{12,}+\.md", found["value"]):  # the name of an entry
        found = _BARE.match(text, at, found.end() - len(".md")) or found
    (first, last), value = found.span("value"), found["value"]
    read = max(end, last - _REACH)
    if is_setting or found["scheme"]:
        least = _after_scheme(name) if found["scheme"] else _in_setting(name)
        is_code = not is_tight and _EXPRESSION.match(value) and look_of(value) < Look.RANDOM
        is_id = in_query and name.word == "key" and ("/" in value or ("-" in value and _HASH.fullmatch(value)))
        is_call = re.match(r"[\w.]+[(\[]", value) and text[last : last + 1] in tuple("\"')]")
        is_said = value.lower() in _PLAIN or value.isupper() or re.match(r"(?: [a-z]+){3}", text[last : last + 60])
        is_word = kind == "space" and value.isalpha() and is_said and look_of(value) < Look.RANDOM
        if not (is_code or is_id or is_call or is_word) and _fits(spelt, name._replace(least=least), value):
            last = _phrase_end(text, start, last, name) if look_of(value) < Look.RANDOM else last
            yield (first, last), last
        else:
            yield None, read
    elif _is_code(text, found, name):
        yield from _within_expression(text, at, spelt, name)
        yield None, read
    elif _is_plain_setting(text, start, link, found, name):
        yield (first, last := _phrase_end(text, start, last, name)), last
    elif _fits(spelt, name, value, Look.MIXED) and (kind != "cell" or not value.isdigit()):
        yield (first, last := _phrase_end(text, start, last, name) if kind == "colon" else last), last
    else:
        yield from _within_expression(text, at, spelt, name)
        yield from _told(text, start, end, spelt, name) if kind == "colon" and not link["closed"] else ()
        yield None, read


def _directive(text: str, start: int, at: int, spelt: str, name: Name) -> Span | None:
    """The value of a line that is only a name and a value, as many servers' settings are."""
    found = _BARE.match(text, at, at + _REACH)
    if not found or not _LINE_END.match(text, found.end()) or not _line_start(text, start):
        return None
    is_chosen = re.fullmatch(r"(?=.*[a-z])(?=.*\d\d)[^\W_][^_./(]{7,}", found["value"])
    return found.span("value") if is_chosen and _fits(spelt, name, found["value"], Look.MIXED) else None


def _below(text: str, at: int, spelt: str, name: Name, least: Look) -> Span | None:
    """The value that stands alone on the line under a label or a heading."""
    found = _NEXT_LINE.match(text, at)
    if not found or re.search(r"[:=,;(]", found[1].rstrip("=")) or _HASH.fullmatch(found[1]):
        return None
    return found.span(1) if _is_told(spelt, name, found[1], least) else None


def _is_code(text: str, found: re.Match[str], name: Name) -> bool:
    """Whether an unquoted value is an expression, or a variable that its neighbours or its own name give away."""
    value, after = found["value"][:_REACH], text[found.end() : found.end() + 2]
    head = re.split(r"[(\[<{.,;]|::|->", value)[0]
    if look_of(head) == Look.RANDOM and re.search(r"\d.*\d", head) and after[:1] not in tuple(")\"'"):
        return False
    if _EXPRESSION.match(value):
        if _is_unclosed(text, *found.span("value")):
            return False
        return look_of(value) < Look.RANDOM or not re.fullmatch(r"[\w+/.-]{20,}=*", value)
    if not _IDENTIFIER.fullmatch(value) or (look_of(head) == Look.RANDOM and name.word not in words_of(head)):
        return False
    digits = sum(map(str.isdigit, head))
    is_named = digits < 2 and not _is_boast(head) and (name.word in words_of(head) or read_name(head) is not SILENT)
    return is_named or head != value or (digits < 2 and after in (";\n", ",\n", ")\n", ");", "),", ";", ")"))


def _is_unclosed(text: str, start: int, end: int) -> bool:
    """Whether a value that ends its line has a bracket that no code would leave open, as `k9[w2!rT` has."""
    value = text[start:end][:_REACH]
    is_open = re.fullmatch(r"[^)\]}>,]*[(\[{<][^)\]}>,]{2,}", value) and re.search(r"\d", value)
    return bool(is_open and _LINE_END.match(text, end) and text[end : end + 1] != '"' and look_of(value) >= Look.MIXED)


def _within_expression(text: str, at: int, spelt: str, name: Name) -> Iterator[tuple[Span | None, int]]:
    """The literals that an expression wraps, lists or falls back on."""
    line = text[at : at + _REACH].partition("\n")[0].partition(";")[0]
    if fallback := _FALLBACK.search(line):
        yield from _literals(text, at + fallback.end(), spelt, name, Look.WORDS if name.is_password else Look.MIXED)
    if line.startswith("("):
        yield from _second_argument(text, at, spelt, name)
    elif item := _WRAPPER.match(text, at):
        while item and (found := next(_literals(text, item.end(), spelt, name, Look.MIXED), None)) and found[0]:
            yield found
            item = _NEXT_ITEM.match(text, found[1]) if line.startswith("[") else None


def _is_plain_setting(text: str, start: int, link: re.Match[str], found: re.Match[str], name: Name) -> bool:
    """Whether plain words are the whole value on a line of YAML or of an INI file."""
    value, line = found["value"], _line_start(text, start)
    if name.least > Look.WORDS or link["closed"] or link.lastgroup == "cell" or value.lower() in _GRAMMAR:
        return False
    if link.lastgroup == "equals" and link[0] != "=" and (not line or line["indent"]):
        return False
    if link[0] == ":" or (link.lastgroup == "colon" and not line and not name.is_password):
        return False
    end = _phrase_end(text, start, found.end(), name)
    is_symbol = re.search(r"[a-z][A-Z]|_|\A[A-Z]{2}", value) or (value[0].isupper() and end > found.end())
    is_symbol = (is_symbol and not _is_boast(value)) or text[found.start("value") : end].lower() in _PLAIN
    is_whole = _LINE_END.match(text, end) or (link[0] == "=" and text[end : end + 1] in " ;'")
    spelt = text[start : link.start()]
    return bool(is_whole) and not is_symbol and len(value) > 3 and _fits(spelt, name, value)


def _line_start(text: str, start: int) -> re.Match[str] | None:
    before = text[max(start - _NAME_REACH, 0) : start]
    return _LINE_START.search(before, max(before.rfind("\n"), 0))


def _phrase_end(text: str, start: int, end: int, name: Name) -> int:
    """A password on a line of its own goes on after a space, unless a command or a remark follows it."""
    more = _PHRASE.match(text, end) if name.is_password else None
    if not more or not _LINE_END.match(text, more.end()) or not _line_start(text, start):
        return end
    words = more[0].split()
    return end if words[0] in _COMMANDS or words[0] in _GRAMMAR or _is_prose(more[0]) else more.end()


def _told(text: str, start: int, end: int, spelt: str, name: Name) -> Iterator[tuple[Span | None, int]]:
    if span := _in_sentence(text, start, end, spelt, name):
        whole = _BARE.match(text, span[0]) if span[1] == end + _REACH else None  # it goes on beyond what was read
        yield (span[0], last := max(span[1], whole.end() if whole else 0)), last


def _in_sentence(text: str, start: int, end: int, spelt: str, name: Name) -> Span | None:
    """The value that the rest of a sentence gives: after "is" or the like, next to the name, or unmistakable."""
    lead = re.split(r"[.?!]\s|\n", text[max(start - _REACH // 2, 0) : start])[-1]
    if name.least <= Look.MIXED and (before := _BEFORE.search(lead)) and _is_told(spelt, name, before[1], Look.MIXED):
        return start - len(lead) + before.start(1), start - len(lead) + before.end(1)
    if spelt.lower() not in UNSPACED and not _GOES_ON.match(text, end):
        return None
    is_beside = name.is_password or spelt.isupper()
    is_changed, last, count = _CHANGE.search(lead), "", 0
    for piece in _PIECE.finditer(text, end, end + _REACH):
        is_next = last in _IS or (not last and is_beside)
        if is_next and (noise := _noise(text, text.rfind(" ", end, piece.start()) + 1, name)):
            return noise
        value = piece["quoted"] or piece["word"] or ""
        if piece["end"] or "[masked]" in value or count > _SENTENCE_WORDS or (not count and is_about(value)):
            break
        if not value:
            last, count = "is" if piece["link"] or (last == "is" and not piece["comma"]) else "…", count + 1
            continue
        first, stop = piece.span("quoted" if piece["quoted"] else "word")
        if piece["word"] and re.search(r"\w[(\[]", value) and not _is_unclosed(text, first, stop):
            break  # this is code
        is_linked = last in _IS or (last in _TO and (bool(is_changed) or not name.word.isascii()))
        is_listed = "," in text[end:first] and text[first - 3 : first - 1] == ": "  # as an object's next field is
        if (
            is_linked
            and piece["quoted"]
            and not is_listed
            and name.is_password
            and _fits(spelt, name, value)
            and value not in _PLAIN
        ):
            return first, stop
        if is_linked or not last:
            least = Look.MIXED if is_linked or is_beside else Look.RANDOM
            is_symbol = not is_linked and re.match(r"[A-Z]{2,}\d*_|[A-Z]+-[A-Z]", value)
            is_told = not is_symbol and _is_told(spelt, name, value, least)
            is_told = is_told or (is_linked and _is_unclosed(text, first, stop))
            if is_told and (is_linked or not value.isdigit() or name.word == "pin" or len(value) >= _SHORTEST):
                return first, stop
            if not last and piece["quoted"] and spelt.isupper() and _fits(spelt, name, value):  # SQL, or C's #define
                return first, stop
            if last == "is" and name.word in ("password", "passphrase") and (words := _chosen(text, lead, first)):
                return words
        elif name.least <= Look.MIXED and _is_unmistakable(value) and _is_told(spelt, name, value, Look.RANDOM):
            return first, stop
        is_changed = is_changed or _CHANGE.match(value)
        last, count = last if value.lower() in _FILLERS else value.lower(), count + 1
    return None


def _is_told(spelt: str, name: Name, value: str, least: Look) -> bool:
    is_code = _EXPRESSION.match(value) and not re.fullmatch(r"[\w+/.-]{30,}=*", value)
    is_name = re.fullmatch(r"[A-Za-z_]+|[a-z_]+=.*[^=]|[a-z]+\d?(?:[_/-][a-z]+\d?)+|[A-Z\d]+(?:_[A-Z\d]+)+|#\d+", value)
    is_letters = value.isalpha() and look_of(value) == Look.RANDOM and len(re.findall("[A-Z]+", value)) > 2
    if is_code or (is_name and not is_letters and not _is_unmistakable(value)):
        return False
    if name.least == Look.RANDOM or (name.least == Look.MIXED and name.word in _EVERYDAY):
        return _is_unmistakable(value) and _fits(spelt, name, value)
    return _fits(spelt, name, value, least) and not (name.word.endswith("token") and value.isdigit())


def _is_unmistakable(value: str) -> bool:
    """Whether a value is random in a way that hashes, ids, paths and long names are not."""
    runs = re.findall(r"[A-Z]+|[a-z]+|\d+", value[:_REACH])
    kinds = {"d" if run.isdigit() else "u" if run.isupper() else "l" for run in runs}
    is_mixed = len(kinds) == 3 and sum(map(str.isdigit, runs)) > 1 and len(value) >= 12
    return (
        is_mixed
        and not re.search(r"[(=]\w|\A(?:[A-Za-z][a-z]{1,7}_|0x|[A-Z]?[a-z]{3,}\.[a-z]{3})", value[:_REACH])
        and look_of(value) == Look.RANDOM
    )


def _chosen(text: str, lead: str, at: int) -> Span | None:
    """Plain words that end the sentence, as in "the wifi password is swordfish.", and not "if it is wrong."."""
    found = _LAST_WORDS.match(text, at)
    if not found or _SUPPOSED.search(lead) or look_of(found[0]) == Look.STAND_IN:
        return None
    words = re.split("[ -]", found[0].lower())
    said = _PLAIN if len(words) < 3 else _GRAMMAR
    return None if any(word in said or _PARTICIPLE.search(word) for word in words) else found.span()
