"""Finding the notes under a path, and the tree that each belongs to."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from clew.curation.chat_logs import is_chat_log
from clew.errors import ClewError
from clew.library.document import decode
from clew.library.entry import SIZE_LIMIT
from clew.trace.masking import mask
from clew.trace.store import Store
from clew.words import encodable

Kind = Literal["byterover", "vault", "folder"]
DERIVED = (".abstract.md", ".overview.md")  # what ByteRover writes from an entry, as it writes INDEX from a level
INDEX, CONTEXT = "_index.md", "context.md"
_INSTALLED = {"node_modules", "site-packages"}


@dataclass(frozen=True)
class NoteFile:
    file: Path
    root: Path
    kind: Kind
    private: bool = False

    @cached_property
    def path(self) -> str:
        """Within its tree."""
        return self.file.relative_to(self.root).as_posix()

    @cached_property
    def source(self) -> str:
        """As its entry cites it: nothing above the tree is named."""
        return encodable("/".join(filter(None, map(mask, (self.root.name, self.path)))))

    @property
    def is_overview(self) -> bool:
        return self.file.name.lower() == "readme.md" or (self.kind == "byterover" and self.file.name == CONTEXT)


@dataclass
class Found:
    notes: list[NoteFile] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason


def is_note(path: Path) -> bool:
    return path.suffix.lower() in (".md", ".markdown")


def find_notes(path: Path, store: Store, *, private: bool = False, has_transcripts: bool = False) -> Found:
    """Return the notes at a path. A chat log is private, wherever it lies."""
    found = _notes(path, store, private=private, has_transcripts=has_transcripts)
    found.notes = [replace(note, private=note.private or _is_chat_log(note.file)) for note in found.notes]
    return found


def _is_chat_log(file: Path) -> bool:
    with suppress(OSError):  # importing it will say what is wrong
        if file.is_file():
            with file.open("rb") as opened:
                return is_chat_log(decode(opened.read(SIZE_LIMIT)).text, file.name)
    return False


def _notes(path: Path, store: Store, *, private: bool, has_transcripts: bool) -> Found:
    """What turns up in a search for transcripts was not asked for, so none of it is shared."""
    path = path.resolve()
    if any(path.is_relative_to(folder) for folder in (store.home, store.private)):
        raise ClewError(f"{path} is in the store already; name notes outside it")
    start = path if path.is_dir() else path.parent
    root, kind = next(
        ((up, kind) for up in (start, *start.parents) if (kind := _kind(up)) != "folder"), (start, "folder")
    )
    if kind == "folder" and _looks_like_byterover(start):
        kind = "byterover"
    found = Found()
    if path != start:
        found.notes.append(NoteFile(path, root, kind, private))
        return found
    _walk(NoteFile(path, root, kind, private), {store.home, store.private}, found)
    if private or kind != "folder":
        return found
    notes, found.notes = found.notes, []
    for note in notes:
        folder = note.file.parent
        memories = note.kind == "folder" and folder != path and folder.name == "memory"
        if memories and (has_transcripts or (folder / "MEMORY.md").exists()):
            found.notes.append(replace(note, root=folder, private=True))
        elif note.kind == "folder" and has_transcripts:
            found.skipped["beside_transcripts"] += 1
        else:
            found.notes.append(replace(note, private=has_transcripts and path.name != ".brv"))
    return found


def _walk(start: NoteFile, stores: set[Path], found: Found) -> None:
    folders = [start]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder.file) as listed:
                items = sorted(listed, key=lambda item: item.name)
        except OSError:
            found.skipped["unreadable"] += 1
            continue
        for item in items:
            here = replace(folder, file=Path(item.path))
            if item.is_symlink():
                found.skipped["links"] += 1
            elif item.is_dir():
                if _is_searched(here.file) and here.file not in stores:
                    kind = _kind(here.file)
                    folders.append(here if kind == "folder" else replace(here, root=here.file, kind=kind))
                else:
                    found.skipped["folders"] += 1
            elif is_note(here.file) and item.name[0] != ".":
                if here.kind == "byterover" and (item.name == INDEX or item.name.endswith(DERIVED)):
                    found.skipped["derived"] += 1
                else:
                    found.notes.append(here)


def _is_searched(folder: Path) -> bool:
    if folder.parent.name == ".brv":  # the rest of it is ByteRover's backups and logs
        return folder.name == "context-tree"
    return folder.name == ".brv" or not (folder.name[0] == "." or folder.name in _INSTALLED)


def _kind(folder: Path) -> Kind:
    if folder.name == "context-tree":
        return "byterover"
    return "vault" if os.access(folder / ".obsidian", os.F_OK) else "folder"


def _looks_like_byterover(folder: Path) -> bool:
    """A copy under another name."""
    return any(folder.glob(f"*/{CONTEXT}")) and ((folder / INDEX).exists() or any(folder.glob(f"*/*/{CONTEXT}")))
