"""Whether a value is a secret, by how random it looks and by what it is called."""

import re
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from clew.words import word_set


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


_WORD = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![^\W\dA-Z_])|\d+")
_FOREIGN = "passwor[td]|kennwort|wachtwoord|motdepasse|contrase[nñ]a|senha|has[lł]o|l[oö]senord\\w*|salasana|şifre\\w*"
# In scripts that leave no space after a word, and names of two words.
UNSPACED = ["密码", "密碼", "口令", "密钥", "秘钥", "令牌", "パスワード", "トークン", "キー", "비밀번호", "암호"]
UNSPACED += ["토큰", "पासवर्ड", "كلمة المرور", "كلمة السر", "mật khẩu"]
# Every trigger word holds one of these, which are quick to search for.
STEMS = ["pass", "pw", "secret", "token", "key", "auth", "cookie", "cred", "pin", "psk", "login", "_pat", "salt"]
STEMS += ["kennwort", "wachtwoord", "contrase", "senha", "clave", "chave", "haslo", "salasana", "code "]
WIDE_STEMS = [*UNSPACED, "hasło", "lösenord", "şifre", "schlüssel", "clé", "парол", "токен", "ключ"]

_PASSWORD = re.compile(
    rf"""\w*(?:{_FOREIGN}|passwd|passphrase|passcode)|(?:db|smtp|mail|user|admin|ssh|root|store|key|bind)(?:pass|pwd?)
    |pwd|psk|密[码碼]|口令|パスワード|비밀번호|암호|парол\w*|पासवर्ड|كلمة.*|mậtkhẩu""",
    re.VERBOSE,
)
_SECRET = re.compile(r"\w*secret|(?:api|access|secret|private|auth|app|master|license)key|(?:api|auth|access)token")
_TOKEN = re.compile(r"\w*token|auth|authorization|cookie|credentials?|creds|令牌|トークン|토큰|токен\w*|[密秘]钥")
_KEY = re.compile(r"keys?|pat|salt|secrets|passwords|tokens|login|c[lh]ave|clé|\w*schlüssel|ключ\w*|キー")


# What makes a key or a token one that opens something.
_OPENS = word_set("""api access secret private account auth client signing encryption master license licence app admin
    refresh bearer bot subscription shared consumer deploy service personal oauth hmac jwt""")
# What makes it something else, or the name a switch or a label.
_OTHER = word_set("""public pub publishable cache sort primary foreign partition idempotency row object dedup lookup
    map index storage routing group shard page next continuation cursor sync cancellation eos bos pad unk sep cls mask
    per max min num is has use show hide enable require forgot forgotten invalid incorrect wrong missing
    existing password hash""")
# These make a key a public one, or a secret the name of one, but leave a password what it is.
_HOLDERS = word_set("gpg host tls pull")
_ACCOUNTS = word_set("db database admin root user smtp mail ssh ftp redis mysql proxy wifi auth")
_PASSES = word_set("status color colour render first second last final test tests all must boarding forward backward")
# Not a door's or a gate's: that opens no account, and is what a customer tells an assistant so that it is remembered.
_CODES = word_set("alarm access verification security recovery backup unlock pin")
# After the trigger word: which one of several it is, or how it is written.
_WHICH = word_set("""prod production dev development staging stage test live local ci qa old new current previous
    default value val str string text plain raw b base hex primary secondary backup admin root ro rw main
    confirmation""")
# After the trigger word: the value is something about the secret.
_ABOUT = word_set("""file files path dir url uri endpoint name names id ids type kind length len size count limit field
    label prompt hint message msg error policy pattern regex format header param prefix suffix env var ref arn hash
    hashed digest algorithm alg method mode provider class manager reset expiry expires expiration ttl timeout
    version fingerprint thumbprint input placeholder title description column store encoder hasher validator rules
    strength scope usage changed change created updated sha checksum rotation address""")


class SecretName(NamedTuple):
    least: Look  # that a literal must have, to be a secret under this name
    is_password: bool = False  # people choose it, so it may be a phrase or a number
    word: str = ""  # the trigger word


SILENT = SecretName(Look.NEVER)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def read_name(name: str) -> SecretName:
    """Return what a name such as `DB_PASSWORD_PROD`, `apiKey` or `next_page_token` says of its value."""
    words = [word for word in words_of(name) if not word.isdigit()]
    for at in reversed(range(len(words))):
        before, after = words[at - 1] if at else "", set(words[at + 1 :]) - _WHICH
        if (found := _trigger(before, words[at], name)) is SILENT:
            continue
        if after & _ABOUT or (not found.is_password and (before in _OTHER or before in _HOLDERS)):
            return SILENT
        if after or before in _OTHER:
            is_plain = found.is_password and len(found.word) > len("pass")  # the short ones abbreviate much else
            return SecretName(Look.MIXED if is_plain else Look.RANDOM, word=found.word)
        return found
    return SILENT


def _trigger(before: str, word: str, name: str) -> SecretName:
    if _PASSWORD.fullmatch(word) or (word == "passe" and before in ("de", "palavra")):
        return SecretName(Look.WORDS, True, word)
    if word == "pin" or (word == "code" and before in _CODES):
        return SecretName(Look.MIXED, True, "pin")
    if word in ("pass", "pw"):
        is_sure = before in _ACCOUNTS or (before and name.isupper())
        return SILENT if before in _PASSES else SecretName(Look.WORDS if is_sure else Look.MIXED, True, word)
    if _SECRET.fullmatch(word) or (word in ("key", "token") and before in _OPENS):
        return SecretName(Look.WORDS, word=word)
    if _TOKEN.fullmatch(word):
        return SecretName(Look.MIXED, word=word)
    return SecretName(Look.RANDOM, word=word) if _KEY.fullmatch(word) else SILENT


def is_about(word: str) -> bool:
    """Whether a word after a trigger word turns the talk to something else, as in "password policy"."""
    return word.lower() in _ABOUT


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
