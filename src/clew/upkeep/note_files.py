"""Markdown notes outside the store: finding them, and keeping their links true when they change places."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from clew.errors import ClewError
from clew.library.document import Document
from clew.library.refs import folder_of, slug, target_of
from clew.store.secrets.masking import mask
from clew.store.store import Store
from clew.words import encodable

TreeKind = Literal["byterover", "vault", "folder"]
DERIVED = (".abstract.md", ".overview.md")  # what ByteRover writes from an entry, as it writes INDEX from a level
INDEX, CONTEXT = "_index.md", "context.md"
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
_RELATED = re.compile(
    r"""(?:(?<=[:,-] )|(?<=[\[,"']))(?<!\[\[)@?\w[^\n\[\],:"'|#]{0,300}(?<! )(?= *(?:[\],"']|$))""", re.MULTILINE
)


@dataclass(frozen=True)
class NoteFile:
    file: Path
    root: Path  # of the tree that it belongs to
    kind: TreeKind
    private: bool = False

    @cached_property
    def path(self) -> str:
        """Its path within its tree."""
        return self.file.relative_to(self.root).as_posix()

    @cached_property
    def source(self) -> str:
        """Its path as its entry cites it, which names nothing above the tree."""
        return encodable("/".join(filter(None, map(mask, (self.root.name, self.path)))))

    @property
    def is_overview(self) -> bool:
        return self.file.name.lower() == "readme.md" or (self.kind == "byterover" and self.file.name == CONTEXT)


def is_note(path: Path) -> bool:
    return path.suffix.lower() in (".md", ".markdown")


def find_notes(
    path: Path, store: Store, skipped: Counter[str], *, private: bool, has_transcripts: bool
) -> Iterator[NoteFile]:
    """Yield the notes at a path, and count what is skipped by its reason.

    What turns up in a search for transcripts was not asked for, so none of it is shared.
    """
    path, own = path.resolve(), {store.home, store.private}
    if any(map(path.is_relative_to, own)):
        raise ClewError(f"{path} is in the store already; name notes outside it")
    start = path if path.is_dir() else path.parent
    root = next((folder for folder in (start, *start.parents) if _kind(folder) != "folder"), start)
    kind = "byterover" if _kind(root) == "folder" and _is_byterover_copy(root) else _kind(root)
    named = NoteFile(path, root, kind, private)
    for note in _walk(named, own, skipped) if path == start else [named]:
        folder = note.file.parent
        is_memory = note.kind == "folder" and folder != path and folder.name == "memory"
        if private or kind != "folder" or note is named:
            yield note
        elif is_memory and (has_transcripts or (folder / "MEMORY.md").exists()):
            yield replace(note, root=folder, private=True)
        elif note.kind == "folder" and has_transcripts:
            skipped["beside_transcripts"] += 1
        else:
            yield replace(note, private=has_transcripts and path.name != ".brv")


def _walk(start: NoteFile, stores: set[Path], skipped: Counter[str]) -> Iterator[NoteFile]:
    folders = [start]
    while folders:
        folder = folders.pop()
        try:
            items = sorted(os.scandir(folder.file), key=lambda item: item.name)
        except OSError:
            skipped["unreadable"] += 1
            continue
        for item in items:
            here = replace(folder, file=Path(item.path))
            if item.is_symlink():
                skipped["links"] += 1
            elif item.is_dir() and (here.file in stores or not _is_searched(here.file)):
                skipped["folders"] += 1
            elif item.is_dir():
                kind = _kind(here.file)
                folders.append(here if kind == "folder" else replace(here, root=here.file, kind=kind))
            elif here.kind == "byterover" and (item.name == INDEX or item.name.endswith(DERIVED)):
                skipped["derived"] += 1
            elif is_note(here.file) and item.name[0] != ".":
                yield here


def _is_searched(folder: Path) -> bool:
    if folder.parent.name == ".brv":  # the rest of it is ByteRover's backups and logs
        return folder.name == "context-tree"
    return folder.name == ".brv" or not (folder.name[0] == "." or folder.name in ("node_modules", "site-packages"))


def _kind(folder: Path) -> TreeKind:
    if folder.name == "context-tree":
        return "byterover"
    return "vault" if os.access(folder / ".obsidian", os.F_OK) else "folder"


def _is_byterover_copy(folder: Path) -> bool:
    return any(folder.glob(f"*/{CONTEXT}")) and ((folder / INDEX).exists() or any(folder.glob(f"*/*/{CONTEXT}")))


def link_name(path: str) -> str:
    """Return what a wiki link needs to say, if no other note has that name."""
    return slug(posixpath.splitext(posixpath.basename(path))[0])


class LinkTargets:
    """The entry of each source, found as the source's own tools would find it."""

    def __init__(self) -> None:
        self._refs: dict[str, str] = {}
        self._named: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._aliases: dict[tuple[str, str], str] = {}

    def add(self, source: str, ref: str, aliases: Iterable[str] = ()) -> None:
        root = source.partition("/")[0]
        self._refs[source] = ref
        self._named[root, link_name(source)].append(source)
        self._aliases |= {(root, slug(alias)): ref for alias in aliases}

    def relinked(self, document: Document, source: str, ref: str, resolves: Callable[[str, str], bool]) -> Document:
        """Rewrite the links that would lead astray. `resolves` says whether the library takes a target for a ref."""

        def moved(written: str) -> str | None:
            new = self._by_name(source, target := target_of(written))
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
                new = self._by_path(source, path) or (self._by_name(source, path) if path.endswith(".md") else None)
                if new and (found["angled"] or new != posixpath.normpath(f"{folder_of(ref)}/{path}")):
                    relative = quote(posixpath.relpath(new, folder_of(ref)))
                    return found["opening"] + relative + quote(found["part"] or "", "#%")
            return found[0]

        def relations(block: re.Match[str]) -> str:
            return _RELATED.sub(lambda value: moved(value[0]) or value[0], block[0])

        document = replace(document, text=_LINK.sub(link, document.text))
        head = document.text.removesuffix(document.body)
        return replace(document, text=_RELATIONS.sub(relations, head) + document.body)

    def _by_path(self, source: str, path: str, *, from_root: bool = False) -> str | None:
        """Follow a path from the note, or from the root of its tree. A derived file stands for its origin."""
        starts = [folder_of(source), source.partition("/")[0]]
        for start in reversed(starts) if from_root or path.startswith("/") else starts:
            target = posixpath.normpath(f"{start}/{path}")
            origins = [target.replace(end, ".md") for end in DERIVED] + [target.replace(INDEX, CONTEXT)]
            if ref := next(filter(None, map(self._refs.get, [target, f"{target}.md", *origins])), None):
                return ref
        return None

    def _by_name(self, source: str, target: str) -> str | None:
        """Find a note by its path, else by the end of that in any case, else by a name in its front matter."""
        if ref := self._by_path(source, target, from_root="/" in target):
            return ref
        key, end = (source.partition("/")[0], link_name(target)), f"/{target[:-3]}".casefold()
        fitting = [path for path in self._named.get(key, ()) if posixpath.splitext(path)[0].casefold().endswith(end)]
        if fitting:
            return self._refs[min(fitting, key=lambda path: (folder_of(path) != folder_of(source), path.count("/")))]
        return None if "/" in target else self._aliases.get(key)
