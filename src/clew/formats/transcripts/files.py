"""Recorded runs in files, whatever their format, and which run each is.

An id stays the same as its file grows or moves, and differs where conversations do.
"""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from clew.decoding import Object
from clew.errors import ClewError
from clew.formats.messages import Message, read_message
from clew.formats.recording import Recording
from clew.formats.source import Source
from clew.formats.transcripts import atif, benchmarks, claude_code, codex, gemini, lists, otel
from clew.store.history import digest
from clew.store.refs import checked_id, is_session
from clew.store.secrets.masking import mask, stand_in
from clew.store.step import Step, role_named

NAME_LENGTH, DIGEST_LENGTH = 60, 8  # characters; an id is repeated in every ref
RECORDS_TRIED = 1000  # to tell the format by; a session may open with many lines of bookkeeping
_SUFFIX = re.compile(r"(\.(atif|atif-e|traj))?\.(json|jsonl|ndjson|traj)(\.gz)?$", re.IGNORECASE)
_NEVER_SEARCHED = {".clew", ".git", ".venv", "node_modules"}
logger = logging.getLogger("clew")


class Format(NamedTuple):
    detect: Callable[[Object], bool]  # whether a file that holds this object is in the format
    read: Callable[[Source], Iterator[Recording]]  # yields the file's runs; one that it does not name has an empty id


# Plain lists come last, since several of the others hold one.
FORMATS: tuple[Format, ...] = (
    Format(atif.detect, atif.read),
    Format(atif.detect_v2, atif.read_v2),
    Format(claude_code.detect, claude_code.read),
    Format(codex.detect, codex.read),
    Format(benchmarks.detect_mini_swe, benchmarks.read_mini_swe),
    Format(benchmarks.detect_tau2, benchmarks.read_tau2),
    Format(gemini.detect, gemini.read),
    Format(otel.detect, otel.read),
    Format(lists.detect, lists.read),
)


class NoTranscript(ClewError):
    """The file is sound, and holds no run."""


def read_recordings(path: Path, complain: Callable[[str], None] = logger.warning) -> Iterator[Recording]:
    """Yield the file's runs as they are read. `complain` is told of the lines that had to be skipped."""
    stem, empty = _SUFFIX.sub("", path.name), True
    try:
        for recording in _format_of(path).read(Source(path, complain)):
            if recording.messages:
                empty = False
                yield named(recording, stem)
    except RecursionError:
        raise ClewError(f"{path} is nested too deeply") from None
    if empty:
        raise NoTranscript(f"{path} holds no messages")


def files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(
        folder, onerror=lambda error: logger.warning("cannot read %s", error.filename)
    ):
        folders[:] = sorted(set(folders) - _NEVER_SEARCHED)
        yield from (Path(parent, name) for name in sorted(names))


def may_be_transcript(path: Path) -> bool:
    return bool(_SUFFIX.search(path.name)) and path.is_file()


def _format_of(path: Path) -> Format:
    if path.exists() and not path.is_file():
        raise ClewError(f"{path} is not a file; name a transcript on disk")
    faults: list[str] = []
    tried = 0
    for record in islice(Source(path, faults.append), RECORDS_TRIED):
        tried += 1
        for format in FORMATS:
            if format.detect(record):
                return format
    broken = [fault for fault in faults if "expected a message" not in fault]
    if broken and not tried:
        raise ClewError(broken[0].removesuffix("; skipped"))
    if not tried and not faults:
        raise NoTranscript(f"{path} is empty")
    raise NoTranscript(f"{path} is no transcript that Clew reads; `clew import --help` lists the formats")


def named(recording: Recording, stem: str) -> Recording:
    name = recording.id or stem
    recording = recording._replace(named_by_secret=mask(name) != name)
    try:
        checked_id(recording.id)
    except ClewError:
        return recording._replace(id=_marked(name, recording.messages, "user"))
    return recording


def under_stored_id(recording: Recording, exists: Callable[[str], bool]) -> Recording:
    """Earlier releases stored a subagent of Codex or Gemini CLI under its own id, without its session's."""
    if recording.named_by_secret and not exists(recording.id):
        return recording._replace(id=stand_in(recording.id))
    own = recording.id.rpartition(".")[2]
    return recording._replace(id=own) if is_session(own) and exists(own) and not exists(recording.id) else recording


def id_beside(recording: Recording, stored: list[Step]) -> str:
    """Return the recording's id, or a new one if the steps stored under it are another conversation's."""
    if not stored or _is_same(recording, stored):
        return recording.id
    return _marked(recording.id, recording.messages, "assistant")


def is_among(recording: Recording, stored: list[Step]) -> bool:
    """Whether every message is stored. Two renderings of one run would otherwise rewrite each other at each import."""
    if len(recording.messages) > len(stored):
        return False
    return Counter(read_message(message).step.key for message in recording.messages) <= Counter(s.key for s in stored)


def _is_same(recording: Recording, stored: list[Step]) -> bool:
    asks, replies = ([step.key for step in stored if step.role == role] for role in ("user", "assistant"))
    same_ask = not asks or not set(asks).isdisjoint(_keys(recording.messages, "user"))
    if is_session(recording.id) and (same_ask or not replies):
        return True  # each entry point words the replies in its own way
    first = next(_keys(recording.messages, "assistant"), None)
    if first is None or not replies or replies == [stored[-1].key]:  # a lone last reply may have been half written
        return same_ask or first in replies
    # Trials of one task share their asks, and often their last words. The first reply tells them apart.
    return first in replies or replies[0] in _keys(recording.messages, "assistant")


def _keys(messages: Iterable[Message], role: str) -> Iterator[str]:
    return (read_message(message).step.key for message in messages if role_named(str(message.get("role"))) == role)


def _marked(name: str, messages: list[Message], role: str) -> str:
    """Return the name with a digest of the messages, as far as the first from `role`."""
    end = next((i for i, message in enumerate(messages, 1) if message.get("role") == role), len(messages))
    opening = [[message.get(field) for field in ("role", "content", "tool_calls")] for message in messages[:end]]
    plain = re.sub(r"[^\w.-]+", "-", name)[:NAME_LENGTH]
    return f"{plain}-{digest(json.dumps([name, opening]))[:DIGEST_LENGTH]}"
