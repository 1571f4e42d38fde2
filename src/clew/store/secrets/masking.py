"""Replace secrets with a marker before text reaches the disk."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from clew.store.history import digest
from clew.store.secrets import keyed as keyed_secrets
from clew.store.secrets import named as named_secrets
from clew.store.secrets import shapes as other_secrets
from clew.store.secrets.keyed import ESCAPED_TRIGGER, is_key_setting, is_secret_name
from clew.store.secrets.randomness import Look, is_stand_in, look_of
from clew.store.secrets.values import Span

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
    shaped = chain(keyed_secrets.shaped(text), other_secrets.spans(text))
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
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]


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
