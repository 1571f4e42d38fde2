"""Replace secrets with a marker before text reaches the disk.

The patterns here find secrets by their shape or their place. They are no part of a step's key, so new kinds go here.
As in `keyed.py`, each repeat is bounded or consumed by the match, which keeps any text linear.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from clew.decoding import as_list
from clew.store.history import digest
from clew.store.secrets import keyed as keyed_secrets
from clew.store.secrets import named as named_secrets
from clew.store.secrets.keyed import ARGUMENT, ESCAPED_TRIGGER, VENDORS, is_key_setting, is_secret_name
from clew.store.secrets.values import Look, Span, is_stand_in, look_of

_SHAPE = bytes(ord("x" if re.match(rb"[\w.~+/=:-]", bytes([byte])) else " ") for byte in range(256))
_LONG_WORD = re.compile(b"x" * 20 + b"x*")
_SOON = r"(?=[\w.-]{0,40}?[A-Z\d])(?!eyJ(?![A-Za-z\d]{8,200}+\.))"  # bounds the repeats of VENDORS that can fail late
# A key may also follow a dash, as in a file's name, or a terminal's code for a colour.
_PREFIXED = re.compile(
    rf"(?a)(?:(?<![A-Za-z\d])|(?<=\\[nrt]|[\d\[]m)|(?<=%3D|%20))(?:{_SOON}{VENDORS}"
    r"""
    | (?:gl(?:cbt|ft|imt|agent|oas|soat)-|glsa_|figd_|fo1_|pcsk_|nvapi-|HRKU-|PMAK-|NRAK-|sq0(?:atp|csp)-|xkeysib-
        |pscale_(?:tkn|pw|oauth)_|sb_secret_|tskey-[a-z]{3,8}-|hvb\.|sk_prod_|AGE-SECRET-KEY-1)
      (?=[a-z_-]{0,40}[A-Z\d])[\w-]{20,}
    | (?:do[or]_v1_|shp(?:ss|ca|pa)_|sntryu_|rubygems_|ntn_|sbp_|pul-|dp\.(?:pt|ct|sa)\.|AKCp|AKID)[A-Za-z\d]{32,}
    | (?:(?:ops|sntrys)_eyJ|glc_|ATATT3|ABSK|LS0tLS1CRUdJTi)[\w+/=-]{60,} | 1//0[\w-]{60,} | dt0c01\.\w{24}\.\w{64}
    | (?:LTAI[A-Za-z\d]{12,20}|(?:ABIA|ACCA)[A-Z2-7]{16}|(?:dapi|SK)[a-f\d]{32}|[a-f\d]{32}-us\d\d?)(?![A-Za-z\d])
    | (?<=_PASSWORD=)[A-Za-z\d]{12,}  # a setting, whatever stands around it
    | [\w~.]{3}\dQ~[\w~.-]{31,34} | \d{8,10}:AA[\w-]{33} | [A-Za-z\d]{14}\.atlasv1\.[\w=-]{60,} | sha256~[\w-]{43})""",
    re.VERBOSE,
)
# These read lower-cased text, starting at their trigger.
_QUOTED = r"""\ {1,9}\\{0,7}+['"](?![${<*%:?])([^\s'"\\]{4,200}+)\\{0,7}+['"]"""
# Much else stands where these values do, so they must mix letters and digits.
_RANDOM = r"(?=[a-z_+/-]{0,40}\d)(?=[\d_+/-]{0,40}[a-z])(?=[\w+/-]{0,40}?[a-z\d]{12})([\w+/-]{12,200}+={0,2})(?![(\w])"
_Q = r"""\\{0,7}+["']"""  # a quotation mark, under any layers of JSON
_CHOSEN = r"""["']?(?![${<])(?=[a-z!@#$%^&*_-]{0,40}\d)([\w!@#$%^&*-]{6,200}+)(?![/.]\w)"""  # a password with a digit
_FORMS = {
    "://": r"(?=[a-z_-]{0,40}\d)([\w-]{32,200}+)@",
    "sig": r"(?<=[?&;-]sig)(?:nature)?=([\w%+/-]{32,}=*)",
    "secret_access_key": r"""[\s"'\\:=]{1,12}+([a-z\d+/]{40})""",
    "session_token": r"""[\s"'\\:=]{1,12}+([a-z\d+/]{100,}+=*)""",  # base64 may begin as a path does
    "authorization: basic ": r"([a-z\d+/]{16,}+=*)",
    "accountkey=": r"([a-z\d+/]{86}==)",
    # Docker's, which is a name and a password. It goes to its end, through any escapes.
    '"auth': r"""\\{0,7}+":\ ?\\{0,7}+"([a-z\d+/]{20}(?:[\w+/=-]|\\{1,7}+[\w/])*+)""",
    "authorization: bot ": r"([\w.-]{50,})",
    "identified ": rf"(?:with\ \w{{1,40}}+\ )?by{_QUOTED}",
    **dict.fromkeys(("requirepass ", "client-key-data: "), _RANDOM),
    "-pass": rf"(?:in|out|word)?\ pass:{_RANDOM}",  # OpenSSL's
    "gh secret set ": rf"\w{{1,80}}+\ (?:--body|-b)\ (?:{_Q})?{_RANDOM}",
    "echo ": rf"(?:{_Q})?{_RANDOM}(?:{_Q})?\ ?\|[^\n|]{{0,200}}?--(?:password-stdin|with-token)",
    ":5432:": rf"[\w*-]{{1,63}}+:[\w*-]{{1,63}}+:{_RANDOM}",  # a line of .pgpass
    "jdbc:oracle:thin:": r"""\w{1,40}+/([^\s@"'\\]{1,200}+)@""",
    "mongosh ": rf"(?:(?!mongosh\ )[^\n|;&])*?(?<=\s)-p\ {ARGUMENT}",
    "docker login ": rf"(?:(?!docker\ login\ )[^\n|;&])*?(?<=\s)-p\ {ARGUMENT}",
    "sqlcmd ": rf"(?:(?!sqlcmd\ )[^\n|;&])*?(?<=\s)-p\ {ARGUMENT}",
    "az login ": rf"(?:(?!az\ login\ )[^\n|;&])*?(?<=\s)-p\ {ARGUMENT}",
    "ldap": rf"[a-z]{{3,6}}\ (?:(?!ldap[a-z]{{3,6}}\ )[^\n|;&])*?(?<=\s)-w\ (?!-){ARGUMENT}",
    "htpasswd -": rf"[a-z]{{0,4}}b[a-z]{{0,4}}\ (?:[^\s]{{0,200}}[./][^\s]{{1,200}}+\ )?[\w-]{{1,40}}+\ {ARGUMENT}",
    "zip -": rf"(?:[a-z]{{1,3}}\ -)?p\ {_CHOSEN}",
    "convertto-securestring ": rf"(?:-string\ )?(?!-){ARGUMENT}",
    "getconnection(": rf"[^\n,()]{{1,200}}+,[^\n,()]{{1,80}}+,\ ?(?={_Q}){ARGUMENT}",
    **dict.fromkeys(("log in ", "login", "sign in "), rf"(?:with|as|:|\ with|\ is)\ [\w.@-]{{2,40}}+\ ?/\ ?{_CHOSEN}"),
    "redis-cli ": rf"(?:(?!redis-cli\ )[^\n|;&])*?(?<=\s)-a\ {ARGUMENT}",
}
# People leave its slashes unescaped. A host may be followed by a port, or by a repository and a branch.
_BASE64_IN_URL = r"[\w.-]{0,63}+(?<!\.com|\.org):(?!\d++/)([a-z\d+/]{12,200}+={0,2})@"
# A password that opens as a variable, a template or a row of stars does. Only its look tells it from those.
_ODD_IN_URL = re.compile(r"""://[^\s:/"'\\\[]{0,200}+:(?!\{[\w.]{1,60}+\}@)((?:[${<*]|%s)[^\s/"'\\]{1,200})@""")
# These end at their trigger: Go's address of a database, and a login that is piped to `chpasswd`.
_LOGIN = r"""(?<![\w.-])[\w.-]{1,40}+:(?!//)([^\s"'`]{1,100}?)"""
_ENDINGS = {
    "@tcp(": re.compile(rf"{_LOGIN}@tcp\("),
    "@unix(": re.compile(rf"{_LOGIN}@unix\("),
    "chpasswd": re.compile(rf"{_LOGIN}(?:{_Q})? ?\| ?(?:sudo )?chpasswd"),
}
_PATTERNS = [
    (trigger, re.compile(re.escape(trigger) + form, re.VERBOSE))
    for trigger, form in (*_FORMS.items(), ("://", _BASE64_IN_URL))
]


def spans(text: str) -> Iterator[tuple[int, int]]:
    raw = text.encode("ascii", "replace")  # one byte a character, so offsets hold
    for word in _LONG_WORD.finditer(raw.translate(_SHAPE)):
        yield from (key.span() for key in _PREFIXED.finditer(text, *word.span()))
    low = raw.lower().decode()
    for trigger, pattern in _PATTERNS:
        if trigger in low:
            yield from (found.span(1) for found in pattern.finditer(low))
    if "://" in low:
        yield from (found.span(1) for found in _ODD_IN_URL.finditer(text) if look_of(found[1]) is Look.RANDOM)
    for trigger, pattern in _ENDINGS.items():
        if trigger in low:
            yield from (found.span(1) for found in pattern.finditer(low))


MASK = "[masked]"
_PASSES = 6  # real text settles in two or three; the cap keeps the time linear
_NESTING = 3  # layers of JSON inside JSON strings to decode; deeper ones are masked as plain text
_REPEATED = range(6, 200)  # lengths of a secret that is looked for again; a shorter one is met by chance
_MOST_REPEATED = 20  # secrets; the cap keeps the time linear
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_LONE_WORD = re.compile(r"[A-Za-z_]{0,15}")
_OPENS_JSON = re.compile(r'\s*+["\[{]')
_JSON_MEMBER = re.compile(rf"(?:({_STRING})(\s*:\s*))?({_STRING}|-?\d[\d.eE+-]*)")


class SecretRules(NamedTuple):
    """What counts as a secret. `STORED` decides what is written, and `KEYED` what a step's key is made of."""

    spans: Callable[[str], Iterable[Span]]
    is_secret: Callable[[str, str], bool]  # a decoded value, under its name
    may_hide: Callable[[str], bool]  # JSON text, which may show a secret only once it is decoded
    is_clear: Callable[[re.Match[str], list[Span]], bool]  # a member of JSON text, given the spans that begin in it
    goes_whole: Callable[[re.Match[str], list[Span]], bool]  # that member's value


def _any_secret(text: str) -> Iterable[Span]:
    shaped = chain(keyed_secrets.shaped(text), spans(text))
    return chain((span for span in shaped if not is_stand_in(text[slice(*span)])), named_secrets.spans(text))


def _may_hide(source: str) -> bool:
    """Whether JSON text may hide a secret, as quotes and escapes blur where lines and sentences end."""
    return bool(_OPENS_JSON.match(source)) and ("\\u" in source or named_secrets.is_mentioned(source))


def _is_found(member: re.Match[str], near: list[Span]) -> bool:
    key, _, value = member.groups("")
    if member.span(3) in near or (member.start(3) + 1, member.end(3) - 1) in near:
        return True
    return "\\" in key and named_secrets.is_secret(json.loads(key), str(json.loads(value)))


def _is_keyed(member: re.Match[str], _: list[Span]) -> bool:
    key, value = member[1] or "", member[3]
    named = is_secret_name(key[:-1]) and any(at > len(key) for at, _ in keyed_secrets.spans(member[0]))
    return named or is_key_setting(key[1:-1], value)


STORED = SecretRules(
    spans=_any_secret,
    is_secret=named_secrets.is_secret,
    may_hide=_may_hide,
    is_clear=lambda member, near: not near and not _may_hide(member[0]),
    goes_whole=_is_found,
)
KEYED = SecretRules(  # part of the stored format, so it never changes
    spans=keyed_secrets.spans,
    is_secret=lambda name, value: is_secret_name(name) or is_key_setting(name, value),
    may_hide=lambda source: ESCAPED_TRIGGER in source,
    is_clear=lambda member, near: False,
    goes_whole=_is_keyed,
)


def mask(text: str, judge: SecretRules = STORED) -> str:
    """Return `text` with each secret replaced by `MASK`. Names stay, and JSON stays valid."""
    if _LONE_WORD.fullmatch(text):  # as roles and the names of tools and fields are
        return text
    for _ in range(_PASSES):  # masking one secret can bring its neighbour into view
        before, text = text, _mask_once(text, _NESTING, judge)
        if text == before:
            return text
    return json.dumps(MASK)  # text built never to settle goes whole


def mask_json(value: Any, judge: SecretRules = STORED) -> Any:
    """Return a masked copy of a decoded JSON value. A secret under a secret's name goes whole."""
    return _mask_under("", value, judge)


def mask_together(fields: dict[str, Any], *context: str) -> dict[str, Any]:
    """Mask fields that belong together: a secret that one of them or the context shows goes from all, however spelt."""
    texts = (text for value in (*fields.values(), *context) for text in _strings(value))
    found = dict.fromkeys(text[start:end] for text in texts for start, end in _any_secret(text))
    distinct = (one for one in found if len(one) in _REPEATED and look_of(one) >= Look.MIXED)
    masked: dict[str, Any] = mask_json(fields)
    for secret in islice(distinct, _MOST_REPEATED):
        slug = "-".join(re.findall(r"[^\W_]+", secret))  # as a file's name spells it
        spellings = "|".join(map(re.escape, [secret, *[slug] * (look_of(slug) >= Look.MIXED)]))
        masked = _replaced(masked, re.compile(rf"(?i)(?<![^\W_])(?:{spellings})(?![^\W_])"))
    return masked


def mask_id(id: str) -> str:
    """Replace an id that holds a secret with its digest, so that two such ids stay apart."""
    return id if mask(id) == id == mask(id, KEYED) else stand_in(id)


def stand_in(id: str) -> str:
    return f"masked-{digest(ascii(id))}"


def _strings(value: Any) -> list[str]:
    return [one for one in as_list(value) if isinstance(one, str)]


def _replaced(value: Any, secret: re.Pattern[str]) -> Any:
    if isinstance(value, dict):
        return {name: _replaced(item, secret) for name, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, secret) for item in value]
    return secret.sub(MASK, value) if isinstance(value, str) else value


def _mask_under(key: str, value: Any, judge: SecretRules) -> Any:
    if isinstance(value, dict):
        return {mask(name, judge): _mask_under(name, item, judge) for name, item in value.items()}
    if isinstance(value, list):
        return [_mask_under(key, item, judge) for item in value]
    if isinstance(value, str) and value:
        return MASK if judge.is_secret(key, value) else mask(value, judge)
    return value


def _mask_once(text: str, depth: int, judge: SecretRules) -> str:
    if not (spans := sorted(judge.spans(text))) and not judge.may_hide(text):
        return text
    if depth:
        with suppress(ValueError, RecursionError):
            json.loads(text)
            return _JSON_MEMBER.sub(lambda member: _mask_member(member, depth - 1, judge, spans), text)
    pieces, done = [], 0
    for start, end in spans:
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _mask_member(member: re.Match[str], depth: int, judge: SecretRules, spans: list[Span]) -> str:
    """Mask the strings of a JSON text one by one, so that no span can cross a quote or split an escape.

    `spans` were found in the whole text, where one member may name what another holds.
    """

    def literal(source: str) -> str:
        plain = json.loads(source) if source.startswith('"') else ""
        masked = _mask_once(plain, depth, judge)
        return source if masked == plain else json.dumps(masked, ensure_ascii=source.isascii())

    near = spans[bisect_left(spans, (member.start(), 0)) : bisect_left(spans, (member.end(), 0))]
    if judge.is_clear(member, near):
        return member[0]
    key, colon, value = member.groups("")
    return literal(key) + colon + (json.dumps(MASK) if judge.goes_whole(member, near) else literal(value))
