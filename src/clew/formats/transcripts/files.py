"""Recorded runs in files, whatever their format."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from clew.errors import ClewError
from clew.formats.recording import Format, Recording
from clew.formats.source import Source
from clew.formats.transcripts import atif, atif2, claude_code, codex, gemini, lists, mini_swe, otel, tau2
from clew.formats.transcripts.run_ids import named

# Plain lists come last, since several of the others hold one.
FORMATS: tuple[Format, ...] = (atif, atif2, claude_code, codex, mini_swe, tau2, gemini, otel, lists)
RECORDS_TRIED = 1000  # to tell the format by; a session may open with many lines of bookkeeping
_SUFFIX = re.compile(r"(\.(atif|atif-e|traj))?\.(json|jsonl|ndjson|traj)(\.gz)?$", re.IGNORECASE)
_NEVER_SEARCHED = {".clew", ".git", ".venv", "node_modules"}
logger = logging.getLogger("clew")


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
