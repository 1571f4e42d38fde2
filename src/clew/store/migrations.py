"""Everything that a store from an earlier release needs: its move into git's folder, its leftovers, ids and findings.

Each step of a move is a rename, or a copy that is whole before its source goes. So a move that is killed loses nothing,
and the next process to open the store finishes it. If git cannot say what it tracks, nothing is moved.
"""

import errno
import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from clew.store.disk import DRAFT, locked, write_atomically
from clew.store.files.runs import FileRuns, read_trace_file
from clew.store.git import PRIVATE, Repository, hide, link, listed, ls_files, repository_of
from clew.store.history import steps_digest
from clew.store.interfaces import Among
from clew.store.project import FOLDER, private_folder_of
from clew.store.records import Start
from clew.store.secrets.masking import mask_id
from clew.store.step import Step

if TYPE_CHECKING:
    from clew.store.store import Store

_LEFTOVERS = {  # what earlier releases wrote unasked
    ".gitignore": "# Private to this machine.\n/cache/\n/local/\n/runs/\n/usage.jsonl\n/workshop/\n",
    "clew.toml": "format = 1\n",
}
WAIT_SECONDS = 600  # for another process, which may be copying a large store to another disk
_OUR_LINK = re.compile(rf"\.\./(?:.*/)?clew(?:\.d/(?P<project>.+)/{re.escape(FOLDER)})?/[\w.]+")
logger = logging.getLogger("clew")


class Copy(NamedTuple):
    """A private file that the store does not read: one under another name, or one that stayed in a worktree."""

    path: Path
    name: str  # from the top of its folder, such as `runs/monday~2.jsonl`
    start: Start | None  # if it is a trace
    is_in_worktree: bool = False
    is_committed: bool = False  # git has it as it is

    @property
    def shown(self) -> str:
        return self.name.removeprefix("runs/") if self.start and not self.is_in_worktree else str(self.path)

    def text(self) -> str:
        return self.path.read_text(encoding="utf-8", errors="replace")


def stored_id(store: "Store", id: str) -> str:
    """Return a run's id masked, unless a run was stored under it before ids were masked."""
    masked = mask_id(id)
    return id if masked != id and (store.runs.exists(id) or store.catalogue.latest(Among(None, id))) else masked


class _SizedFindings(msgspec.Struct):
    run: str
    size: int | None = None  # of the trace, when it was read
    distilled: int | bool = 0  # its size when a model read it


def upgraded_findings(store: "Store", data: bytes) -> bytes | None:
    """Return a run's findings with a bookmark, if they still go by the size of its trace.

    The bookmark has no version, so the run is read again; but it stays merged and distilled unless it has new steps.
    """
    old = msgspec.json.decode(data, type=_SizedFindings)
    if old.size is None:
        return None
    page, fields = store.runs.read(old.run, limit=old.size), msgspec.json.decode(data)
    del fields["size"]
    steps = steps_digest(record for record in page.records if isinstance(record, Step))
    return msgspec.json.encode(
        fields | {"bookmark": f"\n{page.cursor or ''}", "steps": steps, "distilled": old.distilled == old.size}
    )


def clear_leftovers(home: Path, *, is_in_git: bool) -> None:
    """Clear away what earlier releases wrote unasked. Untracked, it stops a checkout that brings the same files."""
    with suppress(OSError):
        names = listed(home, "--others", "--", *_LEFTOVERS) or () if is_in_git else [".gitignore"]
        for file in (home / name for name in names):
            if file.is_file() and (text := file.read_text(encoding="utf-8", errors="replace")) == _LEFTOVERS[file.name]:
                if file.name == ".gitignore":
                    file.write_text(f"{text}/.gitignore\n", encoding="utf-8")
                else:
                    file.unlink()


def find_copies(store: "Store") -> Iterator[Copy]:
    """Yield the copies of private files that moves, backups and commits have left."""
    runs = FileRuns(store)
    for file in runs.files():
        if (copy := _copy(file, store.private)).start and file != runs.file(copy.start.id):
            yield copy
    for name in ("journal", "review"):
        yield from (_copy(file, store.private) for file in sorted((store.private / name).rglob("*.json.[0-9]*")))
    if not (repository := store.repository):
        return
    for home in (root / store.home.relative_to(repository.root) for root in repository.worktrees()):
        if home != store.private and (files := list(_private_files(home))):
            tracked, changed = (listed(home, which, "--", *PRIVATE) for which in ("--cached", "--modified"))
            safe = set() if tracked is None or changed is None else {home / name for name in {*tracked} - {*changed}}
            yield from (_copy(file, home)._replace(is_in_worktree=True, is_committed=file in safe) for file in files)


def delete_copies(paths: Iterable[str]) -> None:
    for path in paths:
        Path(path).unlink(missing_ok=True)


def _copy(file: Path, top: Path) -> Copy:
    name = file.relative_to(top).as_posix()
    first = next(read_trace_file(file), None) if name.startswith("runs/") else None
    return Copy(file, name, first if isinstance(first, Start) else None)


def _private_files(home: Path) -> Iterator[Path]:
    """Yield a folder's private files. Clew's own links lead to the store's files, and a clone's may lead anywhere."""
    for path in (home / name for name in PRIVATE):
        if path.resolve() == path:
            files = (file for file in sorted([path, *path.rglob("*")]) if not file.name.startswith("."))
            yield from (file for file in files if file.is_file() and file.resolve() == file)


def gather(repository: Repository, home: Path, worktree: str) -> None:
    """Bring all of a store's private files to its repository's folder. `worktree` names a linked one's journal."""
    private, main = repository.private_folder(home), repository.twin(home)
    try:
        if not (_former(repository, home) or _strays(main, private) or _strays(home, private)):
            return
        with locked(repository.git / "clew-moving", WAIT_SECONDS):
            if former := _former(repository, home):
                private.parent.mkdir(parents=True, exist_ok=True)
                former.rename(private)
            moves = {source: _Move(source, private) for source in (main, home) if _strays(source, private)}
            private.mkdir(0o700, parents=True, exist_ok=True)
            if home != main:
                _name_batches(home, worktree)
            for source, move in moves.items():
                hide(source, fence=False)
                move.run()
                link(source, private, [name for name in PRIVATE if (private / name).exists()])
                clear_leftovers(source, is_in_git=True)
            (private / "runs").mkdir(0o700, exist_ok=True)  # from now on the store is here, whatever git brings
    except OSError as error:
        logger.warning("cannot move the private files of %s to %s, out of git's reach: %s", home, private, error)


def drop_broken_links(home: Path) -> None:
    """Remove the links of a store that was moved or copied out of its repository, so that it can be written."""
    for pointer in (home / name for name in PRIVATE):
        with suppress(OSError):
            if _is_ours(pointer) and not pointer.exists():
                _tell_lost(pointer)
                pointer.unlink()


def _is_ours(pointer: Path) -> bool:
    return pointer.is_symlink() and bool(_OUR_LINK.fullmatch(pointer.readlink().as_posix()))


def _tell_lost(pointer: Path) -> None:
    if pointer.name == "runs":
        kept = pointer.readlink().parent
        logger.warning(
            "%s came here without its private files, which stayed in %s from its old place", pointer.parent, kept
        )


def _strays(source: Path, private: Path) -> list[str]:
    """Return the private names in a folder that are more than links to where they belong."""
    found = (name for name in PRIVATE if os.path.lexists(source / name))
    return [name for name in found if os.path.realpath(source / name) != os.path.realpath(private / name)]


def _former(repository: Repository, home: Path) -> Path | None:
    """Return a project's private folder from before it got its own repository, or moved within this one."""
    if repository.private_folder(home).exists():
        return None
    places = []
    if home.parent == repository.root and (outer := repository_of(repository.root.parent)):
        places.append(outer.private_folder(home))
    for pointer in filter(Path.is_symlink, (home / name for name in PRIVATE)):
        if found := _OUR_LINK.fullmatch(pointer.readlink().as_posix()):
            project = os.path.normpath(found["project"] or os.curdir)
            is_left = not project.startswith((os.pardir, os.sep)) and not (repository.root / project / FOLDER).exists()
            if is_left and not ls_files(home, "--cached", "--", pointer.name):  # a copy begins empty; a clone may lie
                places.append(Path(private_folder_of(str(repository.git), project)))
    return next(filter(Path.is_dir, places), None)


def _name_batches(home: Path, worktree: str) -> None:
    """Rename the batches of a linked worktree that kept private files, and filed them as the main one's."""
    for folder in (home / "journal", home / "review"):
        if not folder.is_symlink() and (folder / "main").is_dir() and not (folder / worktree).exists():
            (folder / "main").rename(folder / worktree)


class _Move:
    """Files that git tracks unchanged are copied, once: deleting them would leave changes that nobody made."""

    def __init__(self, source: Path, private: Path) -> None:
        self._source, self._private = source, private
        self._record = private / "taken.json"
        self._taken: dict[str, str] = {}  # each file's digest, if git has it and may bring it back after a `forget`
        names = ls_files(source, "--cached", "--", *PRIVATE)
        self._tracked = {source / name for name in names}
        self._changed = {source / name for name in ls_files(source, "--modified", "--", *PRIVATE)} if names else ()
        self._holders = {folder for file in self._tracked for folder in file.parents}

    def run(self) -> None:
        with suppress(FileNotFoundError, ValueError, msgspec.DecodeError):  # json takes names that are not UTF-8
            self._taken = msgspec.convert(json.loads(self._record.read_bytes()), dict[str, str])
        before = dict(self._taken)
        try:
            for name in _strays(self._source, self._private):
                self._move(self._source / name, self._private / name)
        finally:
            if self._taken != before:
                write_atomically(self._record, json.dumps(self._taken).encode())

    def _move(self, old: Path, new: Path) -> None:
        if old.is_symlink():
            self._move_link(old, new)
        elif not old.is_dir():
            self._move_file(old, new)
        elif old not in self._holders and not new.exists() and _renamed(old, new):
            return
        elif old == self._source / "cache":
            self._discard(old)
        else:
            new.mkdir(0o700, exist_ok=True)
            for item in sorted(old.iterdir()):
                self._move(item, new / item.name)
            with suppress(OSError):  # what git tracks is still in it
                old.rmdir()

    def _move_link(self, old: Path, new: Path) -> None:
        """A person's own link, as to a larger disk, still leads there. One that came with a clone is not followed."""
        if old in self._tracked:
            return
        if old.parent != self._source:
            _free(new).symlink_to(old.readlink())
        elif not _is_ours(old):
            _free(new).symlink_to(old.resolve())
        elif not new.exists():
            _tell_lost(old)
        old.unlink()

    def _move_file(self, old: Path, new: Path) -> None:
        name, stays = old.relative_to(self._source).as_posix(), old in self._tracked and old not in self._changed
        if stays and name in self._taken:
            return
        version = hashlib.sha256(data := old.read_bytes()).hexdigest()
        if self._taken.get(name) != version:
            _keep(old, data, new)
        if old in self._tracked:
            self._taken.setdefault(name, version)
        if not stays:
            old.unlink()

    def _discard(self, cache: Path) -> None:
        """Half a cache is worse than none, and so are two merged. The store's own catches up."""
        for path in sorted([cache, *cache.rglob("*")], reverse=True):
            if path.is_dir() and not path.is_symlink():
                with suppress(OSError):
                    path.rmdir()
            elif path not in self._tracked or path in self._changed:
                path.unlink()


def _renamed(old: Path, new: Path) -> bool:
    """Rename a folder, and return False if it would have to go to another disk."""
    try:
        old.rename(new)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _keep(old: Path, data: bytes, file: Path) -> None:
    """Copy a file, unless the one there begins with it. Where the two disagree, both are kept."""
    if file.exists():
        known = file.read_bytes()
        if known.startswith(data) or file.name.startswith("."):
            return
        if not data.startswith(known):
            clash, file = file, _free(file)
            logger.warning("there were two versions of %s; the second is now %s", clash, file.name)
    write_atomically(file, data, draft_name=f"{DRAFT}-moved", sync=True)
    shutil.copystat(old, file)  # an entry with no date goes by its file's


def _free(path: Path) -> Path:
    """Return the path, or a numbered one. An entry stays an entry; a trace becomes a stray, under no run's name."""
    form = {".md": "{stem}-{n}.md", ".jsonl": "{stem}~{n}.jsonl"}.get(path.suffix, "{name}.{n}")
    names = (form.format(stem=path.stem, name=path.name, n=n) for n in count(2))
    return (
        next(one for one in map(path.with_name, names) if not os.path.lexists(one)) if os.path.lexists(path) else path
    )
