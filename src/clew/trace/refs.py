"""Run ids, and refs: `RUN:7` for a step, `RUN:note2` and `RUN:cut1` for what Clew added."""

import re
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from clew.errors import ClewError

ID_LIMIT = 200  # characters; an id is repeated in every ref
_SYLLABLES = [consonant + vowel for consonant in "bdfghjkmnprstvz" for vowel in "aeiou"]
_NUMBERED = re.compile(r":\d")


class Mention(NamedTuple):
    ref: str
    lines: tuple[int, int] | None  # from `#L40-80`: counted from 1, both ends included


def new_id() -> str:
    """Four syllables: 31 million ids that cost few tokens, and that a small model can copy."""
    return "".join(_SYLLABLES[byte % len(_SYLLABLES)] for byte in secrets.token_bytes(4))


def checked_id(id: str) -> str:
    if not isinstance(id, str) or not 0 < len(id) <= ID_LIMIT or not id.isprintable() or id != id.strip():
        raise ClewError(f"{id!r:.60} cannot be an id: use 1 to {ID_LIMIT} printable characters, no space at an end")
    return id


def run_of(ref: str) -> str:
    return ref.rpartition(":")[0]


def mentions(text: str, run: str) -> Iterator[Mention]:
    """Whatever in the text is shaped like a step's ref. The id of `run` is known even if it is oddly spelt."""
    if not _NUMBERED.search(text):
        return
    pattern = (
        rf"(?<![\w.-])((?:{re.escape(run)}|[\w.-]{{1,{ID_LIMIT}}}):\d{{1,9}})\b(?:#L(\d{{1,9}})(?:-L?(\d{{1,9}}))?)?"
    )
    for ref, first, last in re.findall(pattern, text):
        yield Mention(ref, (int(first), int(last or first)) if first else None)
