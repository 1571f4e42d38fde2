"""The transcripts that an agent has kept of one project."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from clew.errors import ClewError
from clew.formats.source import Source, dig, text
from clew.formats.transcripts.files import RECORDS_TRIED, NoTranscript, files_under, may_be_transcript, read_recordings
from clew.integrations.install.agents import Agent, home_of, is_within

NAME_KEPT = 200  # characters of a folder's name, after which Claude Code puts a hash


def transcripts_of(agent: Agent, project: Path) -> list[Path]:
    home = home_of(agent)
    match agent:
        case "claude-code":
            # The name only narrows the search: /a/b-c and /a/b/c share one.
            name = re.sub(r"[^A-Za-z0-9]+", "-", str(project)[:NAME_KEPT]).rstrip("-")
            folders = [one for one in home.glob("projects/*") if re.sub("-+", "-", one.name).startswith(name)]
            return [file for file in _under(folders) if _belongs(_started_in(file), project)]
        case "codex":
            files = _under([home / "sessions", home / "archived_sessions"])
            return [file for file in files if _belongs(_started_in(file), project)]
        case "gemini":
            return list(_under([one / "chats" for one in home.glob("tmp/*") if _is_geminis_for(one, project)]))


def has_messages(file: Path) -> bool:
    """An agent that is opened and closed leaves a transcript with none. One that is broken is for the importer."""
    try:
        return next(read_recordings(file, lambda _: None), None) is not None
    except ClewError as error:
        return not isinstance(error, NoTranscript)


def _under(folders: list[Path]) -> Iterator[Path]:
    for folder in filter(Path.is_dir, sorted(folders)):
        yield from filter(may_be_transcript, files_under(folder))


def _started_in(file: Path) -> str:
    with suppress(ClewError):
        for record in islice(Source(file, lambda _: None), RECORDS_TRIED):
            if folder := text(record.get("cwd") or dig(record, "payload", "cwd")):
                return folder
    return ""


def _is_geminis_for(folder: Path, project: Path) -> bool:
    """Earlier versions named the folder by a digest of the project's path."""
    with suppress(OSError, ValueError):
        return _belongs((folder / ".project_root").read_text(encoding="utf-8").strip(), project)
    return folder.name == hashlib.sha256(os.fsencode(project)).hexdigest()


def _belongs(folder: str, project: Path) -> bool:
    with suppress(OSError, ValueError, RuntimeError):
        return Path(folder).is_absolute() and is_within(Path(folder).resolve(), project)
    return False
