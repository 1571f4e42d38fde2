"""How much a value looks like a secret, whatever it is called."""

import re
from enum import IntEnum
from itertools import pairwise


class Look(IntEnum):
    STAND_IN = 0  # $TOKEN, <key>, null, a path, an address, a version
    WORDS = 1  # swordfish, access_token, 123456
    MIXED = 2  # hunter2, p@ss
    RANDOM = 3  # Zq7xk29vLmAb12cd
    NEVER = 4  # more than any value has


SHORTEST_RANDOM = 10  # characters
_RANDOM_FROM = 0.27  # of oddness; names in code are mostly under 0.15, and random text is near 0.55
_NOISE_FROM = 0.45
_READ = 300  # characters; the start of a long value tells as much as the whole
_STAND_INS = {
    "variable": r"""\$(?:[{(]|\d\d?(?:::\w+)?\Z|(?:[A-Z_][A-Z\d_]*|[a-z_][A-Za-z_]*\d?|env:\w+)(?![\w$@!#%^&*]))
        | [:@&*!][A-Za-z_]+\Z | [*&]{1,2}[A-Za-z_]+\d{0,2}(?:::\w+)*\Z""",
    "template": r"""\{[\w{%$ "'.:#\[}] | [#@!]\{ | <% | %(?:[(\[{]|[-+\d.$]*[a-z]\b|\w+%) | .{0,24}?(?:\$\{|\{\{)
        | ['"]\ ?\+""",
    "placeholder": r"""<[\w %?/|=.-]*+(?:>|\Z) | \[[\w :.-]*(?:\]|\Z) | __\w+__\Z | [\W_]*\Z | [xX]{3}\Z
        | (?i:your|insert|enter|replace|put)[_ -](?!.*\d\d)
        | .{0,24}?(?:\*{3}|\.{3}|…|(?i:x{4}|[_-]here)\Z|\[masked)""",
    "keyword": r"""(?i:none|null|nil|true|false|undefined|yes|no|on|off|n/a|todo|tbd|redacted|masked|hidden|filtered
        |removed|placeholder|required|optional|latest|hash(?:ed)?|unset|empty|str|string)\Z
        | (?:required|nullable)\| | --?[a-z-]+\Z | ![01](?:[,;)}]|\Z)""",
    "pattern, or escaped text": r"\\[(dswbx] | .{0,40}?\\u[\dA-Fa-f]{4}",
    "path": r"""[.~]{1,2}/ | /(?:[a-z_.-]+/[a-z_.{$][a-z_.{}$-]+|[a-z_.-]+/?\Z) | [A-Z]:\\
        | [\w./-]*\.(?:pem|key|crt|p12|jks|json|ya?ml|toml|txt|env|md|html?|py|[jt]sx?|go|rs|java|rb|php|sh|conf)
          (?::\d+)*\Z""",
    "address": r"""[a-z][a-z+]{1,15}:// | (?:arn|urn|env|file|vault|op|ssm): | ENC[(\[]
        | [\w.+-]+@[a-z][a-z\d-]*(?:\.[a-z]{2,})+\Z""",
    "version": r"""[\^~<>=v ]{0,3}\d+(?:\.[\dx*]+)+(?:[-+]?[a-z]+[.\d]*|e-?\d+)?(?:[ ,|]|\Z) | [\^~]\d+\Z
        | [a-z-]+:\d+\.\d | (?:workspace|npm|catalog):""",
    "number": r"\d{1,3}(?:,\d{3})*\Z | \d+e-\d+\Z | -?0[xX][\dA-Fa-f]{1,16}[uUlL]{0,3}\Z | \#[\dA-Fa-f]{6}\Z",
    "time": r"\d{4}-\d\d-\d\d | \d\d?:\d\d | \d+\.[a-z]+\Z",
}
_STAND_IN = re.compile("|".join(_STAND_INS.values()), re.VERBOSE)
# Terms of the trade and measures, whose digits are part of a word.
_TERM = re.compile(
    r"""(?ix)(?<![a-z\d])\d+(?:-|(?=bit|byte|char|digit|min|sec|hour|day|ms\b|[smhd]\b|st\b|nd\b|th\b))[a-z]+
    | (?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))
      (?:sha3?|md|aes|utf|base|oauth|argon|pbkdf|pkcs|rsa|[hre]s(?=\d{3})|x(?=\d{3})|ed(?=\d{3})|u?int|float|ipv|tls
        |http|rfc|iso|win|ec|ssh|krb)
      [_-]?(?:1|2(?:id?|d)?|3|4|5|6|7|8|11|12|16|32|64|128|224|256|384|509|512|2048|4096|25519)(?!\d)
    | (?<![a-z\d])(?:[sv]\d|k8s|i18n|2fa|b64|[ui](?:8|16|32|64)|(?-i:RFC|CVE|[A-Z]{2,8}-)[\d-]+)(?![a-z\d])"""
)
_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# Each letter, and those that often follow it in words: the 300 commonest of the 676 pairs.
_FOLLOWERS = """abcdfgiklmnprstuvwxy baceilorsuy cacehiklorstuy dabdeilmorsu eabcdefgilmnopqrstvwxy faefilorstuy
    gaeghilnorsu haeiortuy iabcdefglmnoprstvxz jaeo keis lacdeilopstuvy mabeimopsu nacdefgiklmnopstuvy
    oabcdefgiklmnoprstuvwx paehiloprstuy qu rabcdefgiklmnoprstuvwy sacefhiklmnopstuwy tacdefhilmoprstuwy
    uabcdefgilmnprst vaeiov waehinors xaceipt yeimnpst zae"""
_USUAL = frozenset(row[0] + letter for row in _FOLLOWERS.split() for letter in row[1:])
_NOISE = re.compile(
    r"""(?!\$[{(]|\{\{|\$\w+\Z|.*(?://|\[masked|0x[\dA-F]{2}|::\w{3}|\\u|[,.(][a-z]{4}))(?=.*[a-z])(?=.*[A-Z])(?=.*[^\w./:,-])[!-~]{8,64}"""
)
_SNAKE = re.compile(r"(?:\d+_)?[a-z]+(?:_[a-z]+){2,}(?:_\d+)?")
_SPRINKLED = re.compile(r"(?=.{20})(?:[A-Za-z]*+\d++){3,}+[A-Za-z]*+")  # one long word, with digits here and there
_SYMBOL = re.compile(r"[!?@#$%^&*+=~|]+(?=\w)|(?<=\w)(?:[@#$%^&*+~]|==)")
_EXAMPLE = re.compile(r"(?i)pass(?:word|wd)?|pwd?|secret|token|x+|\W+|%[sv]|[$#]?\{.*|\$[a-z_]+|\[masked\]?|your[_-].*")


def is_stand_in(value: str) -> bool:
    """Whether what stands in a secret's place only shows the place, as in `postgres://user:password@host`."""
    return bool(_EXAMPLE.fullmatch(value)) and not is_noise(value)


def look_of(value: str) -> Look:
    """Return how far a value is from what people write in code and prose."""
    value = value[:_READ].strip()
    if _STAND_IN.match(value) and not is_noise(value):
        return Look.STAND_IN
    if " " in value or value.isdigit() or _SNAKE.fullmatch(value):
        return Look.WORDS
    plain = _TERM.sub("Term", value)
    if len(value) >= SHORTEST_RANDOM and (_oddness(plain) >= _RANDOM_FROM or _SPRINKLED.fullmatch(plain)):
        return Look.RANDOM
    return Look.MIXED if re.search(r"\d", plain) or _SYMBOL.search(plain) else Look.WORDS


def is_noise(value: str) -> bool:
    """Whether a value is a generated password, whose punctuation only happens to read as syntax."""
    return bool(_NOISE.fullmatch(value)) and _oddness(value) >= _NOISE_FROM


def _oddness(value: str) -> float:
    """Return the share of letters and digits that are not as in words: in a tiny part, or after an unusual letter."""
    odd = size = 0.0
    for part in _PART.findall(value):
        low, size = part.lower(), size + len(part)
        if part.isdigit():
            odd += 1 if len(part) <= len("2031") else len(part) / 2
        elif len(part) <= 2:
            odd += 1
        else:
            odd += sum(one + other not in _USUAL for one, other in pairwise(low)) + (len(part) == 3) / 2
    return odd / size if size else 0
