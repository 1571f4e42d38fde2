"""Markdown notes outside the store: finding them, and following their links."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from clew.errors import ClewError
from clew.library.chat_logs import is_chat_log
from clew.library.document import Document, decode
from clew.library.entry import SIZE_LIMIT
from clew.library.refs import folder_of, slug, target_of
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.words import encodable

TreeKind = Literal["byterover", "vault", "folder"]
DERIVED = (".abstract.md", ".overview.md")  # what ByteRover writes from an entry, as it writes INDEX from a level
INDEX, CONTEXT = "_index.md", "context.md"
_INSTALLED = {"node_modules", "site-packages"}


@dataclass(frozen=True)
class NoteFile:
    file: Path
    root: Path
    kind: TreeKind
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
class FoundNotes:
    notes: list[NoteFile] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason


def is_note(path: Path) -> bool:
    return path.suffix.lower() in (".md", ".markdown")


def find_notes(path: Path, store: Store, *, private: bool = False, has_transcripts: bool = False) -> FoundNotes:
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


def _notes(path: Path, store: Store, *, private: bool, has_transcripts: bool) -> FoundNotes:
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
    found = FoundNotes()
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


def _walk(start: NoteFile, stores: set[Path], found: FoundNotes) -> None:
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


def _kind(folder: Path) -> TreeKind:
    if folder.name == "context-tree":
        return "byterover"
    return "vault" if os.access(folder / ".obsidian", os.F_OK) else "folder"


def _looks_like_byterover(folder: Path) -> bool:
    """A copy under another name."""
    return any(folder.glob(f"*/{CONTEXT}")) and ((folder / INDEX).exists() or any(folder.glob(f"*/*/{CONTEXT}")))


_LINK = re.compile(
    r"""(?s:```.*?(?:```|\Z)) | `[^`\n]*`  # code holds no links
    | \[\[ (?P<wiki>[^\[\]|\#\n]{1,300}?) (?P<heading>\#[^\[\]|\n]{0,300}?)? (?P<alias>\\?\|[^\[\]\n]{0,300})? \]\]
    | (?P<opening>\]\( | ^\[[^\]\n]{1,100}\]:[ ]) (?![a-z]+:)
      (?: <(?P<angled>[^<>\#\n]{1,300}) (?P<part>\#[^<>\n]{0,300})?>
        | (?P<plain>(?:[^()\#\s]|\([^()\s]{0,50}\)){1,300}) )
    | (?<![\w/]) @(?P<at>[\w-]{1,100}(?:/[\w.-]{1,100}){1,8}\.md)""",
    re.VERBOSE | re.MULTILINE,
)
_RELATIONS = re.compile(r"^(?:related|relations):.*(?:\n(?:[ \t]|- ).*)*", re.MULTILINE)
# One value of those fields, in whichever of YAML's styles, unless it is a wiki link.
_STATED = re.compile(
    r"""(?:(?<=[:,-] )|(?<=[\[,"']))(?<!\[\[)@?\w[^\n\[\],:"'|#]{0,300}(?<! )(?= *(?:[\],"']|$))""", re.MULTILINE
)


def name_of(path: str) -> str:
    """What a wiki link needs to say, if no other note has it."""
    return slug(posixpath.splitext(posixpath.basename(path))[0])


class Targets:
    """The entry of each source, found as the source's own tools would find it."""

    def __init__(self) -> None:
        self._refs: dict[str, str] = {}
        self._named: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._aliases: dict[tuple[str, str], str] = {}

    def add(self, source: str, ref: str, aliases: Iterable[str] = ()) -> None:
        root = source.partition("/")[0]
        self._refs[source] = ref
        self._named[root, name_of(source)].append(source)
        self._aliases |= {(root, slug(alias)): ref for alias in aliases}

    def at(self, source: str, path: str, *, from_root: bool = False) -> str | None:
        """A path from the note, or from the root of its tree. A derived file stands for what it was derived from."""
        starts = [folder_of(source), source.partition("/")[0]]
        for start in reversed(starts) if from_root or path.startswith("/") else starts:
            target = posixpath.normpath(f"{start}/{path}")
            origins = [target.replace(end, ".md") for end in DERIVED] + [target.replace(INDEX, CONTEXT)]
            if ref := next(filter(None, map(self._refs.get, [target, f"{target}.md", *origins])), None):
                return ref
        return None

    def named(self, source: str, target: str) -> str | None:
        """By its path, else by the end of it in any case, else by a name in its front matter."""
        if ref := self.at(source, target, from_root="/" in target):
            return ref
        key, end = (source.partition("/")[0], name_of(target)), f"/{target[:-3]}".casefold()
        fitting = [path for path in self._named.get(key, ()) if posixpath.splitext(path)[0].casefold().endswith(end)]
        nearest = min(fitting, key=lambda path: (folder_of(path) != folder_of(source), path.count("/")), default=None)
        return self._refs[nearest] if nearest else None if "/" in target else self._aliases.get(key)


def relinked(
    document: Document, source: str, ref: str, targets: Targets, resolves: Callable[[str, str], bool]
) -> Document:
    """Only what would lead astray is rewritten. `resolves` says whether the library takes a target for a ref."""

    def moved(written: str) -> str | None:
        new = targets.named(source, target := target_of(written))
        return None if new is None or resolves(target, new) else new

    def link(found: re.Match[str]) -> str:
        if found["wiki"] and (new := moved(found["wiki"])):
            # The reader still sees the same words. In a table, a bare bar would end the cell.
            line = found.string[found.string.rfind("\n", 0, found.start()) + 1 : found.start()]
            bar = "\\|" if line.lstrip().startswith("|") else "|"
            return f"[[{new[:-3]}{found['heading'] or ''}{found['alias'] or bar + found['wiki']}]]"
        if found["at"] and (new := moved(found["at"])):
            return f"@{new}"
        if path := unquote(found["angled"] or found["plain"] or ""):
            new = targets.at(source, path) or (targets.named(source, path) if path.endswith(".md") else None)
            if new and (found["angled"] or new != posixpath.normpath(f"{folder_of(ref)}/{path}")):
                relative = quote(posixpath.relpath(new, folder_of(ref)))
                return found["opening"] + relative + quote(found["part"] or "", "#%")
        return found[0]

    def stated(block: re.Match[str]) -> str:
        return _STATED.sub(lambda value: moved(value[0]) or value[0], block[0])

    document = replace(document, text=_LINK.sub(link, document.text))
    head = document.text.removesuffix(document.body)
    return replace(document, text=_RELATIONS.sub(stated, head) + document.body)
