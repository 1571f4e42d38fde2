"""Run ids, and refs: `RUN:7` for a step, `RUN:note2` and `RUN:cut1` for what Clew added, a path for an entry."""

import re
import secrets
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import starmap
from typing import NamedTuple

from clew.errors import ClewError

ID_LIMIT = 200  # characters; an id is repeated in every ref
LONG_ID = 24  # characters; a longer id, such as a UUID at some 20 tokens, would take much of a ledger
ALIAS_SYLLABLES = 5  # two billion aliases, and none like an id that Clew makes
RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)")
_SAFE_NAME = re.compile(rf"(?!{RESERVED_ON_WINDOWS.pattern})[a-z0-9][a-z0-9._-]{{0,99}}")
_SYLLABLES = [consonant + vowel for consonant in "bdfghjkmnprstvz" for vowel in "aeiou"]
_NUMBERED = re.compile(r":\d")
_IN_A_RUN = re.compile(r"[a-z]*[0-9]{1,18}")
_LINES = r"(?:#L(\d{1,9})(?:-L?(\d{1,9}))?)?"
_ENCLOSED_ENTRY = re.compile(rf"[\[`]([^\[\]`\n]{{1,400}}?\.md){_LINES}[\]`]")  # where it may have spaces
_BARE_ENTRY = re.compile(rf"(?<![\w./-])((?:@[\w.~-]{{1,100}}/)?\w[\w./-]{{0,400}}\.md)(?![\w/-]|\.\w){_LINES}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Mention(NamedTuple):
    ref: str
    lines: tuple[int, int] | None  # from `#L40-80`: counted from 1, both ends included


def new_id() -> str:
    """Return four random syllables: 31 million ids that cost few tokens, and are easy to copy."""
    return _spelt(secrets.token_bytes(4))


def alias(run: str) -> str:
    """Return a run's id as a model is shown it: a digest, since long ids often share their start or their end."""
    if len(run) <= LONG_ID:
        return run
    return _spelt(blake2b(run.encode(errors="replace"), digest_size=ALIAS_SYLLABLES).digest())


def may_be_alias(id: str) -> bool:
    return len(id) == 2 * ALIAS_SYLLABLES and all(id[at : at + 2] in _SYLLABLES for at in range(0, len(id), 2))


def short(ref: str) -> str:
    """Return a ref with its run's alias. An entry's stays as it is."""
    run, _, place = ref.rpartition(":")
    return f"{alias(run)}:{place}" if len(run) > LONG_ID and _IN_A_RUN.fullmatch(place) else ref


def with_aliases(text: str, runs: Iterable[str]) -> str:
    """Return the text, with the refs into these runs made short."""
    for run in sorted({run for run in runs if len(run) > LONG_ID}, key=len, reverse=True):
        text = text.replace(f"{run}:", f"{alias(run)}:")
    return text


def is_session(id: str) -> bool:
    """Whether an id is a coding agent's, which is hardly shared by chance."""
    return _UUID.search(id) is not None


def checked_id(id: str) -> str:
    if not isinstance(id, str) or not 0 < len(id) <= ID_LIMIT or not id.isprintable() or id != id.strip():
        raise ClewError(f"{id!r:.60} cannot be an id: use 1 to {ID_LIMIT} printable characters, no space at an end")
    return id


def safe_name(id: str) -> str:
    """Return the id if every file system takes it and keeps it apart from others, else a likeness and a digest."""
    if _SAFE_NAME.fullmatch(id):
        return id
    digest = blake2b(id.encode(errors="replace"), digest_size=6).hexdigest()
    return re.sub(r"[^a-z0-9_-]", "_", id.lower())[:60] + "~" + digest


def is_numbered(ref: str) -> bool:
    return _IN_A_RUN.fullmatch(ref.rpartition(":")[2]) is not None


def run_of(ref: str) -> str:
    return ref.rpartition(":")[0]


def session_of(run: str) -> str:
    """Return the run that a subagent's run belongs to; empty for an id that is no subagent's."""
    return run.rpartition(".")[0]


def number_of(step: str) -> int:
    return int(step.rpartition(":")[2])


def mentions(text: str, run: str) -> Iterator[Mention]:
    """Yield whatever is shaped like a step's ref. The id of `run` is found even if it is oddly spelt."""
    if not _NUMBERED.search(text):
        return
    pattern = rf"(?<![\w.-])((?:{re.escape(run)}|[\w.-]{{1,{ID_LIMIT}}}):\d{{1,9}})\b{_LINES}"
    yield from starmap(_mention, re.findall(pattern, text))


def entry_mentions(text: str) -> Iterator[Mention]:
    """Yield whatever is shaped like an entry's ref. Most will be other files."""
    if ".md" in text:
        yield from starmap(_mention, _ENCLOSED_ENTRY.findall(text) + _BARE_ENTRY.findall(text))


def _mention(ref: str, first: str, last: str) -> Mention:
    return Mention(ref, (int(first), int(last or first)) if first else None)


def _spelt(data: bytes) -> str:
    return "".join(_SYLLABLES[byte % len(_SYLLABLES)] for byte in data)
