"""What an install or an uninstall would change."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import unified_diff
from pathlib import Path

import msgspec

from clew.errors import ClewError
from clew.integrations.install import json_text
from clew.integrations.install.agents import Agent, Subscriptions, Target, is_root, targets
from clew.integrations.install.json_text import Keys
from clew.integrations.install.settings import Program
from clew.store.project import FOLDER
from clew.store.records import FORMAT
from clew.store.secrets.masking import mask
from clew.upkeep.file_changes import FileChange, encoded_like, read, text_in


class Found(msgspec.Struct, omit_defaults=True):
    """What was there and empty before an install. Uninstalling removes what it leaves empty, except for this."""

    paths: list[str] = []  # files and folders
    keys: dict[str, list[Keys]] = {}  # objects and lists, by file


def installing(agent: Agent, project: Path | None, program: Program, events: Subscriptions) -> list[FileChange]:
    changes, found = [], _found(agent, project)
    for target in targets(agent, project, program, events):
        with _reading(target) as (before, text):
            empty = [keys for part in target.parts for keys in part.found_empty(text)]
            edited = text
            for part in target.parts:
                edited = part.put(edited)
            if edited == text:
                continue
            nearest = next(one for one in target.file.parents if one.exists())
            changes.append(_change(target, before, text, edited, nearest))
            if before is not None and not text.strip():
                found.paths.append(str(target.file))
            if not any(nearest.iterdir()):
                found.paths.append(str(nearest))
            if empty:
                found.keys[str(target.file)] = list(dict.fromkeys([*found.keys.get(str(target.file), ()), *empty]))
    found.paths = sorted(set(found.paths) - {str(project), str(Path.home())})
    return changes + _store_change(project) + _receipt_change(agent, project, found)


def uninstalling(agent: Agent, project: Path | None) -> list[FileChange]:
    changes, found = [], _found(agent, project)
    staying = {project, Path.home(), *map(Path, found.paths)}
    for target in targets(agent, project):
        with _reading(target) as (before, text):
            edited, kept = text, found.keys.get(str(target.file), [])
            if target.file.is_symlink() and target.file not in staying:  # deleting its file would leave it dangling
                staying.add(target.file)
                kept.append(())
            for part in reversed(target.parts):
                edited = part.remove(edited, kept)
            if edited != text:
                stays = next((one for one in target.file.parents if one in staying), target.file.parent.parent)
                change = _change(target, before, text, edited, stays)
                changes.append(change if edited or target.file in staying else change._replace(after=None))
    return changes + _receipt_change(agent, project, Found())


def is_installed(agent: Agent, project: Path | None) -> bool:
    """Whether the hooks are, which every agent's first file holds."""
    target = targets(agent, project)[0]
    with suppress(ClewError), _reading(target) as (_, text):
        return bool(target.parts[0].shown(text))
    return False


@contextmanager
def _reading(target: Target) -> Iterator[tuple[bytes | None, str]]:
    try:
        text = text_in(data := read(target.file))
        if target.strict and text.strip():
            json_text.read(text, comments=False)
        yield data, text
    except (ValueError, RecursionError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ClewError(f"cannot edit {target.file}: {reason}; mend it and try again. Nothing was changed") from None


def _change(target: Target, before: bytes | None, text: str, edited: str, stays: Path) -> FileChange:
    """The diff is of Clew's own settings and not of the file's lines, which may hold other servers' keys."""
    old, new = ([mask(line) for part in target.parts for line in part.shown(one)] for one in (text, edited))
    diff = [line for line in list(unified_diff(old, new, n=0, lineterm=""))[2:] if line[0] != "@"]
    return FileChange(target.file, before, encoded_like(before, edited), diff, stays)


def _store_change(project: Path | None) -> list[FileChange]:
    """Outside a repository, it is the store that tells the hooks that they are in a project."""
    if project is None or is_root(project):
        return []
    line = f"format = {FORMAT}"
    return [FileChange(project / FOLDER / "clew.toml", None, f"{line}\n".encode(), [f"+{line}"], project)]


def _receipt(agent: Agent, project: Path | None) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    place = hashlib.blake2b(os.fsencode(targets(agent, project)[0].file), digest_size=8).hexdigest()
    return state / "clew" / f"{agent}-{place}.json"


def _found(agent: Agent, project: Path | None) -> Found:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_receipt(agent, project).read_bytes(), type=Found)
    return Found()


def _receipt_change(agent: Agent, project: Path | None, found: Found) -> list[FileChange]:
    file = _receipt(agent, project)
    before, after = read(file), None if found == Found() else msgspec.json.encode(found)
    diff = [f"{'+' if after else '-'}(which settings were there but empty, so that uninstalling leaves them)"]
    stays = Path.home() if Path.home() in file.parents else file.parents[1]
    return [] if before == after else [FileChange(file, before, after, diff, stays)]
