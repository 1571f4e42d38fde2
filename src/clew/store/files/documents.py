"""Documents and locks, as files in a store's private folder."""

import os
import re
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING

from clew.store.disk import DRAFT, is_locked, locked, private, remove_cache, write_atomically
from clew.store.interfaces import LOCK_SECONDS, Cache, Cursor, Lines, Space
from clew.store.refs import safe_name

if TYPE_CHECKING:
    from clew.store.store import Store

_CACHES = frozenset(Cache)


class FileDocuments:
    """A log's cursor is its inode and an offset."""

    def __init__(self, store: "Store") -> None:
        self._store = store

    def get(self, space: str, key: str) -> bytes | None:
        try:
            return self._path(space, key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def put(self, space: str, key: str, value: bytes | None) -> None:
        if value is None:
            self._path(space, key).unlink(missing_ok=True)
        else:
            write_atomically(self._writable(space, key), value, draft_name=f"{DRAFT}-{token_hex(4)}")

    def append(self, space: str, key: str, line: bytes) -> None:
        with open(self._writable(space, key), "a+b", opener=private) as file:
            file.seek(max(file.tell() - 1, 0))
            is_torn = file.read(1) not in (b"", b"\n")  # a writer died mid-line
            file.write(b"\n" * is_torn + line.removesuffix(b"\n") + b"\n")

    def lines(self, space: str, key: str, after: Cursor | None = None) -> Lines:
        path, (inode, offset) = self._path(space, key), map(int, (after or "0:0").split(":"))
        try:
            status = path.stat()
            if restarted := bool(after) and (status.st_ino != inode or status.st_size < offset):
                offset = 0
            elif status.st_size == offset:
                return Lines([], after)
            with path.open("rb") as file:
                file.seek(offset)
                whole = [line for line in file if line.endswith(b"\n")]
        except (FileNotFoundError, NotADirectoryError):
            return Lines([], None, bool(after))
        return Lines(
            [line[:-1] for line in whole], Cursor(f"{status.st_ino}:{offset + sum(map(len, whole))}"), restarted
        )

    def rename(self, space: str, key: str, new: str) -> None:
        self._path(space, key).rename(self._path(space, new))

    def keys(self, space: str) -> list[str]:
        top, found = self._path(space, ""), list[str]()
        for folder, _, names in os.walk(top):
            prefix = "" if (inner := Path(folder)) == top else f"{inner.relative_to(top).as_posix()}/"
            found += (prefix + name for name in names if not name.startswith("."))
        return found

    def version(self, space: str, key: str) -> str | None:
        try:
            status = self._path(space, key).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"

    def place(self, space: str, key: str) -> str:
        return str(self._path(space, key))

    def drop_caches(self, keep: Collection[str]) -> None:
        for path in caches_in(self._store.cache):
            _drop(path, cache_name(path), keep)

    def drop_drafts(self) -> None:
        for space in (*Space, *Cache):
            for draft in self._path(space, "").glob(f"**/{DRAFT}*" if space else f"{DRAFT}*"):
                draft.unlink(missing_ok=True)

    def _path(self, space: str, key: str) -> Path:
        return Path(self._store.cache if space.partition("/")[0] in _CACHES else self._store.private, space, key)

    def _writable(self, space: str, key: str) -> Path:
        path, top = self._path(space, key), space.partition("/")[0]
        if top and top not in _CACHES:
            self._store.private_folder(top)
        elif not path.parent.is_dir():
            self._store.create()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path


def _drop(path: Path, name: str, keep: Collection[str]) -> None:
    if any(kept.startswith(f"{name}/") for kept in keep):
        for inner in list(path.glob("*")):
            _drop(inner, f"{name}/{cache_name(inner)}", keep)
    elif name not in keep:
        with suppress(FileNotFoundError):
            if path.is_dir():  # under another name, since a writer may yet add to it
                path = path.rename(f"{path}.{token_hex(4)}")
            remove_cache(path)


def caches_in(folder: Path) -> list[Path]:
    """List the caches of every version. Nothing else is Clew's to delete, as the folder may be a link to any other."""
    kinds = "|".join(re.split(r"[-.]", name)[0] for name in Cache)
    return [path for path in sorted(folder.glob("*")) if re.match(rf"({kinds})($|-\d|\.)", path.name)]


def cache_name(path: Path) -> str:
    """Return the name of the cache that a path belongs to. A database's logs go with it."""
    return path.name.removesuffix("-wal").removesuffix("-shm")


class FileLocks:
    def __init__(self, store: "Store") -> None:
        self._store = store
        self.folder = store.private / "runs" / ".locks"

    def hold(self, name: str, seconds: float = LOCK_SECONDS) -> AbstractContextManager[None]:
        self._store.check_in_place()
        if not self.folder.is_dir():
            self._store.create()
        return locked(self.folder / safe_name(name), seconds)

    def is_held(self, name: str) -> bool:
        return is_locked(self.folder / safe_name(name))

    def discard(self, run: str) -> None:
        with suppress(PermissionError):  # Windows refuses if a request has just opened it
            (self.folder / safe_name(run)).unlink(missing_ok=True)
