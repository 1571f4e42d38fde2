"""Find the values that a name such as "password" marks as secrets: in settings, code, commands and sentences.

This file reads what follows a name, and `secret_judge` decides on the value. Where the syntax leaves room for a
variable or a word of prose, the value must look one step more like a secret.
Only a bounded stretch is read around each name, or else it is skipped afterwards, which keeps any text linear.
"""

import re
from collections.abc import Iterator

from clew.store.secrets.sentences import told_in_sentence
from clew.store.secrets.values import (
    BARE,
    BREAK,
    EXPRESSION,
    GRAMMAR,
    HASH,
    LINE_END,
    PLAIN,
    QUOTE,
    QUOTED,
    REACH,
    SILENT,
    STEMS,
    UNSPACED,
    VARIABLE,
    WIDE_STEMS,
    Look,
    SecretName,
    Span,
    before_path,
    fits,
    fits_in_prose,
    is_boast,
    is_prose,
    is_unclosed,
    is_unmistakable,
    look_of,
    noise_at,
    read_name,
    words_of,
)
from clew.words import word_set

_BLOB = 16  # characters; random text of this length, such as base64, holds a trigger word only by chance
_DATA = ("block", "default", "beside")  # links after which no variable stands
_NAME_REACH = 60  # characters on each side of a stem

_NAME_START = re.compile(r"(?:(?![nrt]\\)[\w-])*+")  # read backwards, up to an escaped line break
_NAME_END = re.compile(r"[\w-]*+")
_LINK = re.compile(
    rf"""(?:(?:\x1b|\\{{1,7}}+u001b)\[[\d;]{{0,12}}+[mK]){{0,4}}+ (?P<closed>(?!'s\ ){QUOTE}\]?|\*\*|\[\d*\]|\])?+
    (?: (?P<beside>,?\ ?(?:{BREAK}\ {{0,40}}+)?(?:{QUOTE})?(?i:value)(?:{QUOTE})?\ ?[:=]\ ?)
      | (?P<fallback>\)?\ (?:\|\||\?\?|(?<=[)\]]\ )or|\{{\s{{1,40}}+default\ {{1,9}}+=)\ (?={QUOTE}))
      | (?P<block>:\ [|>]-?{BREAK}\ {{1,40}}+)
      | (?P<compared>\ ?[=!]==?\ ?|\.equals\()
      | (?P<default>:-(?=[^\s}}]{{1,200}}+\}}))
      | (?P<equals>(?::\ ?[&\w][\w\[\]<>|?'. ]{{1,30}}?\ |:\ ?str|\ string\ |[ \t]{{0,40}}+)
                   (?:=>|[:?]?=|<-)[ \t]{{0,40}}+(?:\(?{BREAK}\ {{1,40}}+(?={QUOTE}[^\n:]{{12,400}}+(?:\n|\Z)))?)
      | (?P<colon>[ \t]?(?::(?!:)|：)(?:\*\*)?[ \t]{{0,40}}+)
      | (?P<element>>(?:<!\[CDATA\[)?(?=[^<>\n]{{1,200}}+(?:\]\]>)?<\\?/))
      | (?P<call>\() | (?P<comma>,\ ?) | (?P<cell>\ {{1,40}}+\|\ {{1,40}}+) | (?P<space>[ \t]{{1,40}}+) )?""",
    re.VERBOSE,
)
_IDENTIFIER = re.compile(rf"{VARIABLE}(?:(?<!\d)[?!])?(?:[,;)\]}}].*)?")
_WORD = re.compile(r"[a-z]{3,40}\d?")
_SHELL_DEFAULT = re.compile(r"\$\{[\w.]{1,60}+:[-=]?+(?!\?)([^\s{}]{1,200}+)\}")
_FALLBACK = re.compile(
    rf"""(?:\|\||\?\?|\?:|\bor\b|\b(?:unwrap_or|orElse|default)\ ?[(=:]
    |(?i:env|get|fetch|property)\w{{0,12}}\({QUOTE}[\w.-]{{1,60}}+{QUOTE},)\ ?(?=[b]?{QUOTE})""",
    re.VERBOSE,
)
_WRAPPER = re.compile(r"(?i)(?:new |\[\])?[\w.:]{0,40}?(?<!get)(?<!get_)(?:byte|str|string|some|from)\(|\[\s{0,40}+")
_FIRST_ARGUMENT = re.compile(r"\(?[^\n,()]{1,80}+, ?")
_NEXT_ITEM = re.compile(rf"{QUOTE},\s{{0,40}}+")
_LINE_START = re.compile(rf'(?:\A|{BREAK}|: ?")(?: *\d+[\t:→|])?(?P<indent>[ \t>+-]*)(?:export )?[\w.-]*\Z')
_PHRASE = re.compile(r"(?: [^\W_][\w!?@$%^*+]{0,30}+){1,6}+")
_NEXT_LINE = re.compile(rf"(?:{BREAK}\s{{0,40}}+){{1,2}}+(?:```\w*\n)?`?([^\s`\"'\\]{{8,200}}+)`?(?=\Z|{BREAK})")
_ACCOUNT = re.compile(r"""(?i)\buser(?:name)?["']? ?[:=]|\b(?:my|root|admin|db|wifi) \Z""")
_SETTER = re.compile(rf"(?i)(?:env|put|set|property|define|fetch)(?:\.get)?\({QUOTE}[\w.]*\Z")
_GLUED = re.compile(r"[-_]([A-Za-z\d]{12,}+)")
_COMMANDS = word_set("""psql pg_dump pg_restore mysql npm npx yarn pnpm node python python3 pytest make docker go
    cargo java mvn gradle bash sh sudo ruby rails rake bundle php uv poetry flask terraform kubectl ssh git curl""")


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
    """Whether a text may hold a secret's name at all."""
    return any(map(text.lower().__contains__, _stems(text)))


def is_secret(name: str, value: str) -> bool:
    """Whether a string that data holds under this name is a secret."""
    told = read_name(name[-2 * _NAME_REACH :])
    return told is not SILENT and fits(name, told._replace(least=_in_setting(told)), value)


def _stems(text: str) -> list[str]:
    return STEMS if text.isascii() else STEMS + WIDE_STEMS


def _name_around(text: str, start: int, end: int) -> Span:
    before = _NAME_START.match(text[max(start - _NAME_REACH, 0) : start + 1][::-1], 1)
    after = _NAME_END.match(text, end, end + _NAME_REACH)
    assert before and after  # both match the empty string
    return start - len(before[0]), after.end()


def _read(text: str, start: int, end: int) -> SecretName:
    """Read a name, with the word before where that is part of it, as in "API key" or `api.key`."""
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
    if len(name) >= _BLOB and "_" not in name and "-" not in name and look_of(name) == Look.RANDOM:
        return SILENT
    is_of_account = low == "pass" and _ACCOUNT.search(text, max(start - _NAME_REACH, 0), start)
    return read_name("user pass" if is_of_account else name)


def _in_setting(name: SecretName) -> Look:
    """Return the least look of a secret in the environment, an address or a flag, where no lexer's token is set."""
    return Look.WORDS if name.least == Look.MIXED and name.word.endswith("token") else name.least


def _after_scheme(name: SecretName) -> Look:
    """Outside a header, "token" and "basic" are ordinary words."""
    return Look.WORDS if name.word == "authorization" else Look.MIXED


def _values(text: str, start: int, end: int, name: SecretName) -> Iterator[tuple[Span | None, int]]:
    """Yield each value of a name: its span if it is a secret, and where the search may go on."""
    spelt = text[start:end]
    for glued in _GLUED.finditer(spelt, spelt.lower().rfind(name.word)):  # as in a file's name, which may be lower case
        is_random = look_of(glued[1]) == Look.RANDOM and len(re.findall(r"\d+", glued[1])) > 1
        is_id = name.word in ("auth", "login", "key") or HASH.fullmatch(glued[1])
        if len(name.word) > len("pw") and (is_unmistakable(glued[1]) or (is_random and not is_id)):
            yield (start + glued.start(1), start + glued.end(1)), end
    link = _LINK.match(text, end)
    assert link
    kind, at = link.lastgroup, link.end()
    is_flag = spelt.startswith("--") and not link["closed"] and kind in ("space", "equals")
    is_heading = not spelt.endswith("-") and text[start - 1 : start] in " \n*"
    gives = is_flag or kind in ("equals", "colon", "beside") or (kind == "call" and spelt.lower().startswith("set"))
    if gives and text[start - 1 : start] not in ("?", "&", ";") and (noise := noise_at(text, at, name)):
        yield noise, noise[1]
    elif kind == "element":
        value = re.split(r"\]\]>|<", text[at : at + 210])[0]
        yield (at, at + len(value)) if fits(spelt, name, value) else None, at
    elif kind in ("call", "comma", "compared") and (kind != "comma" or link["closed"]):
        is_setter = kind == "call" and spelt.lower().startswith(("set", "with"))
        is_default = kind == "comma" and _SETTER.search(text, max(start - _NAME_REACH, 0), start)
        least = Look.WORDS if is_setter or is_default else Look.RANDOM if name.least > Look.WORDS else Look.MIXED
        is_list = kind == "comma" and name.word in text[at : at + len(spelt) + 8]  # of fields
        yield from () if is_list else _literals(text, at, spelt, name, least)
        yield from _second_argument(text, at, spelt, name) if kind == "call" else ()
    elif kind in ("beside", "fallback", "block", "default", "equals", "colon", "cell") or is_flag:
        yield from _assigned(text, start, end, link, name)
    elif is_heading and (below := _below(text, at, spelt, name, Look.RANDOM)):
        yield below, end
    elif kind == "space" and (directive := _directive(text, start, at, spelt, name)):
        yield directive, directive[1]
    elif "-" not in spelt or not spelt.islower() or name.least == Look.WORDS or name.word == "token":
        yield from told_in_sentence(text, start, end + len(link["closed"] or ""), spelt, name)


def _literals(text: str, at: int, spelt: str, name: SecretName, least: Look) -> Iterator[tuple[Span | None, int]]:
    if not (found := QUOTED.match(text, at)):
        return
    value = found["value"]
    if default := _SHELL_DEFAULT.fullmatch(text, *found.span("value")):
        yield default.span(1) if fits(spelt, name, default[1]) else None, found.end()
    elif fits(spelt, name._replace(least=_after_scheme(name)) if found["scheme"] else name, value, least):
        yield found.span("value"), found.end()
    elif len(value) > REACH:  # a short one may hold a name and a secret of its own
        yield None, found.end() - REACH


def _second_argument(text: str, at: int, spelt: str, name: SecretName) -> Iterator[tuple[Span | None, int]]:
    """Yield the password in a call such as `login("ana", "hunter2")`."""
    if name.word.startswith(("auth", "login", "credential")) and (user := _FIRST_ARGUMENT.match(text, at)):
        yield from _literals(text, user.end(), spelt, SecretName(Look.MIXED, True), Look.MIXED)


def _assigned(
    text: str, start: int, end: int, link: re.Match[str], name: SecretName
) -> Iterator[tuple[Span | None, int]]:
    spelt, kind, at = text[start:end], link.lastgroup, link.end()
    is_tight = link[0] == "="
    in_query = is_tight and start > 0 and text[start - 1] in "?&;"
    is_setting = spelt.startswith("--") or in_query or (is_tight and spelt.isupper()) or kind in _DATA
    if QUOTED.match(text, at):
        yield from _literals(text, at, spelt, name, Look.MIXED if kind == "cell" else Look.WORDS)
        return
    if default := _SHELL_DEFAULT.match(text, at):
        yield default.span(1) if fits(spelt, name, default[1]) else None, default.end()
        return
    if not (found := BARE.match(text, at)):
        yield _below(text, at, spelt, name, Look.MIXED) if kind == "colon" else None, end
        return
    found = BARE.match(text, at, before_path(text, *found.span("value"))) or found
    (first, last), value = found.span("value"), found["value"]
    read = max(end, last - REACH)
    if _is_lone_word(text, start, link, found, name):
        yield (first, last), last
    elif is_setting or found["scheme"]:
        least = _after_scheme(name) if found["scheme"] else _in_setting(name)
        is_code = not is_tight and EXPRESSION.match(value) and look_of(value) < Look.RANDOM
        is_id = in_query and name.word == "key" and _is_id(value)
        is_call = re.match(r"[\w.]+[(\[]", value) and text[last : last + 1] in tuple("\"')]")
        is_said = value.lower() in PLAIN or value.isupper() or re.match(r"(?: [a-z]+){3}", text[last : last + 60])
        is_word = kind == "space" and value.isalpha() and is_said and look_of(value) < Look.RANDOM
        if not (is_code or is_id or is_call or is_word) and fits(spelt, name._replace(least=least), value):
            last = _phrase_end(text, start, last, name) if look_of(value) < Look.RANDOM else last
            yield (first, last), last
        else:
            yield None, read
    elif _is_code(text, found, name):
        yield from _within_expression(text, at, spelt, name)
        yield None, read
    elif _is_plain_setting(text, start, link, found, name):
        yield (first, last := _phrase_end(text, start, last, name)), last
    elif fits(spelt, name, value, Look.MIXED) and (kind != "cell" or not value.isdigit()):
        yield (first, last := _phrase_end(text, start, last, name) if kind == "colon" else last), last
    else:
        yield from _within_expression(text, at, spelt, name)
        yield from told_in_sentence(text, start, end, spelt, name) if kind == "colon" and not link["closed"] else ()
        yield None, read


def _is_lone_word(text: str, start: int, link: re.Match[str], found: re.Match[str], name: SecretName) -> bool:
    """Whether a line of settings holds only a name and one word, which is then no label: `DB_PASSWORD: secret`."""
    spelt, value = text[start : link.start()], found["value"]
    if name.least > Look.WORDS or link[0] not in ("=", ": ") or not _WORD.fullmatch(value) or value == spelt:
        return False
    line = _line_start(text, start)
    if not line or not LINE_END.match(text, found.end()) or look_of(value) == Look.STAND_IN:
        return False
    is_argument = link[0] == "=" and line["indent"].isspace()  # the last of a call
    is_echo = value in words_of(spelt) and not spelt.isupper()
    return not (is_argument or is_echo) and (value == "secret" or value not in PLAIN)


def _is_id(value: str) -> bool:
    """Whether the `key` of a query is a UUID, or a path."""
    head, slash, _ = value.partition("/")
    return bool(("-" in value and HASH.fullmatch(value)) or (slash and look_of(head) < Look.RANDOM))


def _directive(text: str, start: int, at: int, spelt: str, name: SecretName) -> Span | None:
    """Return the value on a line that is only a name and a value, as many servers' settings are."""
    found = BARE.match(text, at, at + REACH)
    if not found or not LINE_END.match(text, found.end()) or not _line_start(text, start):
        return None
    is_chosen = re.fullmatch(r"(?=.*[a-z])(?=.*\d\d)[^\W_][^_./(]{7,}", found["value"])
    return found.span("value") if is_chosen and fits(spelt, name, found["value"], Look.MIXED) else None


def _below(text: str, at: int, spelt: str, name: SecretName, least: Look) -> Span | None:
    """Return the value that stands alone on the line under a label or a heading."""
    found = _NEXT_LINE.match(text, at)
    if not found or re.search(r"[:=,;(]", found[1].rstrip("=")) or HASH.fullmatch(found[1]):
        return None
    return found.span(1) if fits_in_prose(spelt, name, found[1], least) else None


def _is_code(text: str, found: re.Match[str], name: SecretName) -> bool:
    """Whether an unquoted value is an expression, or a variable that its neighbours or its own name give away."""
    value, after = found["value"][:REACH], text[found.end() : found.end() + 2]
    head = re.split(r"[(\[<{.,;]|::|->", value)[0]
    if look_of(head) == Look.RANDOM and re.search(r"\d.*\d", head) and after[:1] not in tuple(")\"'"):
        return False
    if EXPRESSION.match(value):
        if is_unclosed(text, *found.span("value")):
            return False
        return look_of(value) < Look.RANDOM or not re.fullmatch(r"[\w+/.-]{20,}=*", value)
    if not _IDENTIFIER.fullmatch(value) or (look_of(head) == Look.RANDOM and name.word not in words_of(head)):
        return False
    digits = sum(map(str.isdigit, head))
    is_named = digits < 2 and not is_boast(head) and (name.word in words_of(head) or read_name(head) is not SILENT)
    return is_named or head != value or (digits < 2 and after in (";\n", ",\n", ")\n", ");", "),", ";", ")"))


def _within_expression(text: str, at: int, spelt: str, name: SecretName) -> Iterator[tuple[Span | None, int]]:
    """Yield the literals that an expression wraps, lists or falls back on."""
    line = text[at : at + REACH].partition("\n")[0].partition(";")[0]
    if fallback := _FALLBACK.search(line):
        yield from _literals(text, at + fallback.end(), spelt, name, Look.WORDS if name.is_password else Look.MIXED)
    if line.startswith("("):
        yield from _second_argument(text, at, spelt, name)
    elif item := _WRAPPER.match(text, at):
        while item and (found := next(_literals(text, item.end(), spelt, name, Look.MIXED), None)) and found[0]:
            yield found
            item = _NEXT_ITEM.match(text, found[1]) if line.startswith("[") else None


def _is_plain_setting(text: str, start: int, link: re.Match[str], found: re.Match[str], name: SecretName) -> bool:
    """Whether plain words are the whole value on a line of YAML or of an INI file."""
    value, line = found["value"], _line_start(text, start)
    if name.least > Look.WORDS or link["closed"] or link.lastgroup == "cell" or value.lower() in GRAMMAR:
        return False
    if link.lastgroup == "equals" and link[0] != "=" and (not line or line["indent"]):
        return False
    if link[0] == ":" or (link.lastgroup == "colon" and not line and not name.is_password):
        return False
    end = _phrase_end(text, start, found.end(), name)
    is_symbol = re.search(r"[a-z][A-Z]|_|\A[A-Z]{2}", value) or (value[0].isupper() and end > found.end())
    is_symbol = (is_symbol and not is_boast(value)) or text[found.start("value") : end].lower() in PLAIN
    is_whole = LINE_END.match(text, end) or (link[0] == "=" and text[end : end + 1] in " ;'")
    spelt = text[start : link.start()]
    return bool(is_whole) and not is_symbol and len(value) > 3 and fits(spelt, name, value)


def _line_start(text: str, start: int) -> re.Match[str] | None:
    before = text[max(start - _NAME_REACH, 0) : start]
    return _LINE_START.search(before, max(before.rfind("\n"), 0))


def _phrase_end(text: str, start: int, end: int, name: SecretName) -> int:
    """Return where a password ends. On its own line it goes past a space, unless a command or a remark follows."""
    more = _PHRASE.match(text, end) if name.is_password else None
    if not more or not LINE_END.match(text, more.end()) or not _line_start(text, start):
        return end
    words = more[0].split()
    return end if words[0] in _COMMANDS or words[0] in GRAMMAR or is_prose(more[0]) else more.end()
