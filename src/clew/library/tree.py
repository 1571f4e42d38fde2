"""The two folders of Markdown: `library/`, which is shared, and `local/`, which is not. No link is ever followed."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from clew.errors import ClewError
from clew.library.entry import SIZE_LIMIT, read_entry
from clew.library.refs import folder_of, is_markdown, is_overview, levels, numbered
from clew.store.disk import DRAFT, PRIVATE_MODE, write_atomically
from clew.store.store import Store
from clew.words import encodable

WORTHWHILE = 300  # files; fewer are looked at in two milliseconds
TRUSTED_SECONDS = 300  # between full looks, since the kernel hears nothing of another machine's writes to a mount
UNFOLLOWED = (
    "it is a link, and Clew follows none in the library, since one from a clone could lead to any of your files"
)
INSTEAD = "put the files in its place, or bring them in with `clew import`"


class Place(NamedTuple):
    ref: str
    private: bool


class Tree:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.roots = {False: store.home / "library", True: store.private / "local"}

    def exists(self) -> bool:
        self.store.check_in_place()
        return any(map(os.path.lexists, self.roots.values()))

    def path(self, place: Place) -> Path:
        root = self.roots[place.private]
        for part in (place.ref, *levels(place.ref), ""):
            if (root / part).is_symlink():
                raise ClewError(f"{root / part} is a link, which may lead out of the library; put a copy in its place")
        return root / place.ref

    def read(self, place: Place) -> bytes | None:
        """Return a file's bytes, with one past the limit if it is too large."""
        path = self.path(place)
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return file.read(SIZE_LIMIT + 1)

    def write(self, place: Place, data: bytes | None) -> None:
        """Replace a file atomically. None removes it, with the folders that this leaves empty."""
        path, root = self.path(place), self.roots[place.private]
        if data is None:
            if path.is_file():
                path.unlink()
            with suppress(OSError):
                for folder in levels(place.ref):
                    (root / folder).rmdir()
            return
        if place.private:
            self.store.private_folder(root.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data, PRIVATE_MODE if place.private else 0o666)

    def remove_unfinished(self, place: Place) -> None:
        """Remove what an interrupted `write` left."""
        with suppress(FileNotFoundError, NotADirectoryError):
            self.path(place).with_name(DRAFT).unlink()

    def renumber(self, place: Place) -> str:
        """Give a file the first numbered name that is free in both folders, and return its new ref."""
        free = next(
            ref for ref in numbered(place.ref) if not any((root / ref).exists() for root in self.roots.values())
        )
        self.path(place).rename(self.roots[place.private] / free)
        return free

    def has_folder(self, place: Place) -> bool:
        return (self.roots[place.private] / place.ref).is_dir()

    def under(self, folder: Place) -> Iterator[Place]:
        """Yield the Markdown files at any depth of a folder."""
        root = self.roots[folder.private]
        return (Place(file.relative_to(root).as_posix(), folder.private) for file in (root / folder.ref).rglob("*.md"))

    def walk(
        self, enter: Callable[[Place], object] = id, skip: Callable[[Path], object] = id
    ) -> Iterator[tuple[Place, os.stat_result]]:
        """Yield every Markdown file. `enter` is told of each folder before it is read, and `skip` of each link."""
        for private, root in self.roots.items():
            if root.is_symlink():
                skip(root)
                continue
            folders = [""]
            while folders:
                folder = folders.pop()
                enter(Place(folder, private))
                for item in _items(f"{root}/{folder}"):
                    if item.is_symlink():
                        if is_markdown(item.name) or os.path.isdir(item):  # noqa: PTH112 - it never raises
                            skip(Path(item))
                    elif item.is_dir():
                        folders.append(f"{folder}{item.name}/")
                    elif is_markdown(item.name) and item.is_file():
                        with suppress(FileNotFoundError):
                            yield Place(folder + item.name, private), item.stat(follow_symlinks=False)


def showing(ref: str, shared: bytes | None, own: bytes | None) -> Place | None:
    """Return which of the two files a ref means. Only overviews are in both, and a written one leads a blank."""
    if own is not None and (shared is None or (is_overview(ref) and shared == blank_overview(ref) != own)):
        return Place(ref, True)
    return None if shared is None else Place(ref, False)


def blank_overview(ref: str) -> bytes:
    title = read_entry(ref, b"", private=False).title
    return f"# {title}\n\n<!-- Say here what belongs in {folder_of(ref)}. -->\n".encode()


def is_visible(name: str) -> bool:
    """Return whether a file is read. Hidden ones belong to editors, and a name that is not Unicode is no ref."""
    return name[0] != "." and (name.isascii() or name == encodable(name))


def _items(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as items:
            return [item for item in items if is_visible(item.name)]
    except (FileNotFoundError, NotADirectoryError):
        return []


class TreeWatch:
    """Which files have changed, without a look at each. Only Linux can tell.

    The kernel queues an event before the write returns, so an empty queue means that nothing has changed.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._kernel: Any = None
        self._folders: dict[int, Place] = {}
        self._began = 0.0
        self._conditions: object = None

    def begin(self, files: int) -> None:
        """Start afresh, for a tree of about that size. Each folder must then be given to `add`."""
        self.close()
        if sys.platform == "linux" and files >= WORTHWHILE:
            from inotify_simple import INotify

            self._began, self._conditions = time.monotonic(), self._now()
            with suppress(OSError):  # the user's quota is spent
                self._kernel = INotify()

    def add(self, folder: Place) -> None:
        if self._kernel is None:
            return
        from inotify_simple import flags

        events = flags.MODIFY | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
        try:
            self._folders[self._kernel.add_watch(self._tree.roots[folder.private] / folder.ref, events)] = folder
        except FileNotFoundError:
            pass
        except OSError:
            self.close()

    def changed(self) -> set[Place] | None:
        """Return the files that were touched since the last call, or None if any may have been."""
        if self._kernel is None or self._conditions != self._now() or time.monotonic() - self._began > TRUSTED_SECONDS:
            return None
        from inotify_simple import flags

        places = set()
        for event in self._kernel.read(timeout=0):
            if event.mask & (flags.ISDIR | flags.Q_OVERFLOW | flags.IGNORED):
                return None
            if is_markdown(event.name) and is_visible(event.name):
                folder = self._folders[event.wd]
                places.add(Place(folder.ref + event.name, folder.private))
        return places

    def close(self) -> None:
        if self._kernel is not None:
            self._kernel.close()
        self._kernel, self._folders = None, {}

    def _now(self) -> object:
        """Return what no event tells: a fork shares its parent's queue, and a root may appear or be swapped."""
        return os.getpid(), [root.exists() and root.stat().st_ino for root in self._tree.roots.values()]
