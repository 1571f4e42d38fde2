"""How surely a name says that its value is a secret."""

import re
from functools import lru_cache
from typing import NamedTuple

from clew.store.secrets.randomness import Look
from clew.words import word_set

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
