"""A store: where it is, and the back end that holds its runs, documents and locks."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from clew.errors import ClewError
from clew.store.disk import NO_ROOM, unusable, write_atomically
from clew.store.files.catalogue import SqliteCatalogue
from clew.store.files.documents import FileDocuments, FileLocks
from clew.store.files.runs import FileRuns
from clew.store.git import IGNORED, Repository, hide, keep_in_git, link, repository_of
from clew.store.history import digest
from clew.store.index import Index
from clew.store.index.local import LocalIndex
from clew.store.interfaces import Cache, Catalogue, Documents, Locks, Runs
from clew.store.migrations import clear_leftovers, drop_broken_links, gather
from clew.store.project import FOLDER, project_of
from clew.store.refs import new_id
from clew.store.settings import MemoryLimits, Settings, read_settings

logger = logging.getLogger("clew")


class Store:
    """Making one writes nothing. The library, the workshop and the settings are files whatever the back end."""

    def __init__(self, home: Path, settings: Settings | None = None, limits: MemoryLimits | None = None) -> None:
        self.home, self.settings, self.limits = home, settings or Settings(), limits or MemoryLimits()
        self.repository = _keeper(home)  # the one that keeps `private`, or will once it can be written
        self.main = self.repository.twin(home) if self.repository else home  # `home` in the main worktree
        self.private = _private(self.repository, home) if self.repository else home
        self.cache = self.private / "cache"
        self.runs: Runs = FileRuns(self)
        self.catalogue: Catalogue = SqliteCatalogue(self)
        self.documents: Documents = FileDocuments(self)
        self.locks: Locks = FileLocks(self)
        self._runs = self.private / "runs"
        self._inode: int | None = None  # of the project, by which a move is noticed
        self._was_made = False
        self.check_in_place()

    @property
    def checkout(self) -> str:
        """The name of this worktree among those that share the private files. Each has a library of its own."""
        return "main" if self.home in (self.main, self.private) else digest(str(self.home))

    @property
    def id(self) -> str:
        """A random name, made at first need. It lies with the runs, and so goes wherever they do."""
        with self.locks.hold("store:id"):
            if not (file := self._runs / ".id").exists():
                write_atomically(file, new_id().encode())
            return file.read_text(encoding="utf-8").strip()

    def reload_settings(self) -> None:
        """Read the settings again, for a process that outlives an edit of them."""
        self.settings = read_settings(self.home / "clew.toml")

    def exists(self) -> bool:
        """Return whether anything was ever written to it."""
        return self._runs.exists()

    def has_library(self) -> bool:
        """Return whether there is a folder of entries, without loading the library's code."""
        return (self.home / "library").exists() or (self.private / "local").exists()

    def index(self, name: str) -> Index:
        """Return a search index, which is opened at first need. Its name is a `Cache`, perhaps with a checkout."""
        return LocalIndex(self, self.cache / name)

    def unusable(self, error: BaseException, place: object = None) -> ClewError:
        """Return the error that tells a person why a write failed."""
        return unusable(self.private, place or self.private, error)

    def check_in_place(self) -> None:
        """Raise if the project has left its path. A write would bring the old folder back, and a read find nothing."""
        project, inode = self.home.parent, None
        with suppress(OSError):
            inode = project.stat().st_ino
            if self.repository:  # a checkout may recreate a subfolder
                inode = self.repository.root.stat().st_ino
        if self._inode not in (None, inode):
            raise ClewError(f"{project} was moved or deleted, so memory is off; start this again where it is now")
        self._inode = inode

    def cache_folder(self, cache: Cache) -> Path:
        """Return the folder of a cache that is made of local files."""
        return self.cache / cache

    def private_folder(self, name: str) -> Path:
        """Return a folder for its owner alone, made and hidden from git."""
        folder = self.private / name
        if not folder.exists():
            self.create()
            folder.mkdir(mode=0o700, exist_ok=True)
            self._hide_and_link(name)
        _write_once(folder / ".gitignore", "*\n")
        return folder

    def create(self) -> None:
        """Make whatever is missing. No file is written that could stand in a checkout's way."""
        self.check_in_place()
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            if not (self.cache.is_dir() and (self._runs / ".locks").is_dir()):
                self._make()
        except OSError as error:
            if error.errno in NO_ROOM or self.exists():
                raise self.unusable(error, self.home) from error
            raise ClewError(f"cannot make a store at {self.home}: {error.strerror}; choose another folder") from error
        self._was_made = True
        self.check_in_place()

    def _make(self) -> None:
        is_new = not (self._runs / ".locks").is_dir()
        if self._was_made and not self.exists():
            logger.warning("%s was moved or deleted, so Clew goes on without the earlier runs", self._runs)
        is_apart = self.private not in (self.home, self.main)
        self.private.mkdir(0o700 if is_apart else 0o777, parents=True, exist_ok=True)
        if not is_apart:
            _write_once(self.private / ".gitignore", IGNORED)
        for folder in (self._runs, self._runs / ".locks", self.cache):
            folder.mkdir(mode=0o700, exist_ok=True)
        self._hide_and_link("runs", "cache")
        if is_new and self.home == self.main:  # git would not remove a linked worktree with a new file in it
            keep_in_git(self.home)

    def _hide_and_link(self, *names: str) -> None:
        _hide(self)
        if self.repository and self.private != self.main and self.repository.main != self.repository.git:
            link(self.main, self.private, names)


def find_store(path: str | os.PathLike[str] | None = None) -> Store:
    """Return the store at `path`, else at $CLEW_HOME, else the nearest one, with its private files out of git's reach.

    A store that does not exist is not made.
    """
    store = locate_store(path)
    settings = read_settings(store.home / "clew.toml")  # first, as a newer store must be left as it is
    if store.repository and _can_move(store.repository, store.private):
        gather(store.repository, store.home, digest(str(store.home)))
    elif store.private == store.home:
        drop_broken_links(store.home)
    store = Store(store.home, settings)
    if os.path.isdir(store.private / "runs"):  # noqa: PTH112
        _hide(store)
    return store


def locate_store(path: str | os.PathLike[str] | None = None) -> Store:
    """Return the same store with the default settings, since its own may be what is broken. Nothing is written."""
    home = path or os.environ.get("CLEW_HOME") or Path(project_of(str(Path.cwd())) or Path.cwd(), FOLDER)
    return Store(Path(home).expanduser().resolve())


@contextmanager
def searchable_copy(store: Store) -> Iterator[Path]:
    """Copy a store that cannot be written to a temporary folder. Even a search writes: locks, and its indexes' logs."""
    entries = [root for root in (store.home / "library", store.private / "local") if not root.is_symlink()]
    with TemporaryDirectory(prefix="clew-") as folder:
        for part in (store.home / "clew.toml", store.private / "runs", store.cache, *entries):
            for file in (part, *part.rglob("*")):  # one by one, since `copytree` would make the copy read-only too
                if file.is_file() and not file.is_symlink():
                    copy = Path(folder, file.relative_to(part.parent))
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                    os.utime(copy, ns=(0, file.stat().st_mtime_ns))  # by which the caches know that they are current
        yield Path(folder)


def _hide(store: Store) -> None:
    if (is_new := hide(store.home, fence=store.repository is None)) or not repository_of(store.home):
        clear_leftovers(store.home, is_in_git=is_new)


def _keeper(home: Path) -> Repository | None:
    """Return the repository that keeps a project's private files. A store of another name keeps its own."""
    is_projects = home.name == FOLDER and not os.path.ismount(home)
    repository = repository_of(home.parent) if is_projects else None
    is_of_dotfiles = repository and str(repository.root) == os.path.realpath(os.path.expanduser("~"))  # noqa: PTH111
    return None if is_of_dotfiles else repository


def _private(repository: Repository, home: Path) -> Path:
    """Return the folder that has the runs. They are the first to be moved, so a store is never read in two places."""
    kept = repository.private_folder(home)
    with_runs = (one for one in (kept, home, repository.twin(home)) if os.path.isdir(one / "runs"))  # noqa: PTH112
    return next(with_runs, kept if os.access(repository.git, os.W_OK) else home)


def _can_move(repository: Repository, private: Path) -> bool:
    """Return whether git's folder can be written. A sandbox may keep it read-only."""
    return all(os.access(folder, os.W_OK) for folder in (repository.git, private) if folder.exists())


def _write_once(path: Path, text: str) -> None:
    if not path.exists() or not path.stat().st_size:  # a full disk leaves an empty one, and git would see the traces
        path.write_text(text, encoding="utf-8")
