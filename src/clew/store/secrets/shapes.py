"""More secrets that their shape or their place marks. They are no part of a step's key, so new kinds go here.

As in `keyed_secrets`, each repeat is bounded or consumed by the match, which keeps any text linear.
"""

import re
from collections.abc import Iterator

from clew.store.secrets.keyed import ARGUMENT, VENDORS
from clew.store.secrets.randomness import Look, look_of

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
