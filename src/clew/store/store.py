"""A store, and how it is found."""

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from clew.errors import ClewError
from clew.store.disk import NO_ROOM, locked, unusable
from clew.store.git import IGNORED, Repository, hide, keep_in_git, link, repository_of
from clew.store.history import digest
from clew.store.migrations import drop_broken_links, gather
from clew.store.project import FOLDER, project_of
from clew.store.settings import Settings, read_settings

LOCK_SECONDS = 30  # far longer than any step takes, so a holder this slow is stuck
RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)")
logger = logging.getLogger("clew")


@dataclass
class _Seen:
    """What a process has seen of its store, by which it notices a move."""

    inode: int | None = None  # of the project
    runs: bool = False


@dataclass(frozen=True)
class Store:
    home: Path
    private: Path  # for a project's store in a repository, a folder in git's own; else `home`
    settings: Settings
    main: Path  # `home`, or its twin in the repository's main worktree
    repository: Repository | None  # the one that keeps `private`, or will once it can be written
    _seen: _Seen = field(default_factory=_Seen, compare=False, repr=False)

    @property
    def runs(self) -> Path:
        return self.private / "runs"

    @property
    def cache(self) -> Path:
        return self.private / "cache"

    @property
    def checkout(self) -> str:
        """The name of this worktree among those that share the private files. Each has a library of its own."""
        return "main" if self.home in (self.main, self.private) else digest(str(self.home))

    def trace_file(self, run: str) -> Path:
        return self.runs / f"{file_name(run)}.jsonl"

    def trace_files(self) -> list[Path]:
        """Not by `glob`, to which a folder that may not be read is an empty one."""
        try:
            return sorted(file for file in self.runs.iterdir() if file.suffix == ".jsonl")
        except (FileNotFoundError, NotADirectoryError):
            self.check_in_place()
            return []

    def lock(self, name: str, seconds: float = LOCK_SECONDS) -> AbstractContextManager[None]:
        self.check_in_place()
        if not (file := self.lock_file(name)).parent.is_dir():
            self.create()
        return locked(file, seconds)

    def lock_file(self, name: str) -> Path:
        return self.runs / ".locks" / file_name(name)

    def check_in_place(self) -> None:
        """Raise if the project has left its path. A write would bring the old folder back, and a read find nothing."""
        project, inode = self.home.parent, None
        with suppress(OSError):
            inode = project.stat().st_ino
            if self.repository:  # a checkout may make a subfolder anew
                inode = self.repository.root.stat().st_ino
        if self._seen.inode not in (None, inode):
            raise ClewError(f"{project} was moved or deleted, so memory is off; start this again where it is now")
        self._seen.inode = inode

    def private_folder(self, name: str) -> Path:
        """Return a folder for its owner alone, made and hidden from git."""
        folder = self.private / name
        if not folder.exists():
            self.create()
            folder.mkdir(mode=0o700, exist_ok=True)
            self._hide(name)
        _write_once(folder / ".gitignore", "*\n")
        return folder

    def create(self) -> None:
        """Make whatever is missing. No file is written that could stand in a checkout's way."""
        self.check_in_place()
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            if not (self.cache.is_dir() and (self.runs / ".locks").is_dir()):
                self._make()
        except OSError as error:
            if error.errno in NO_ROOM or self.runs.exists():
                raise unusable(self.private, self.home, error) from error
            raise ClewError(f"cannot make a store at {self.home}: {error.strerror}; choose another folder") from error
        self._seen.runs = True
        self.check_in_place()

    def _make(self) -> None:
        is_new = not (self.runs / ".locks").is_dir()
        if self._seen.runs and not self.runs.exists():
            logger.warning("%s was moved or deleted, so Clew goes on without the earlier runs", self.runs)
        is_apart = self.private not in (self.home, self.main)
        self.private.mkdir(0o700 if is_apart else 0o777, parents=True, exist_ok=True)
        if not is_apart:
            _write_once(self.private / ".gitignore", IGNORED)
        for folder in (self.runs, self.runs / ".locks", self.cache):
            folder.mkdir(mode=0o700, exist_ok=True)
        self._hide("runs", "cache")
        if is_new and self.home == self.main:  # git would not remove a linked worktree with a new file in it
            keep_in_git(self.home)

    def _hide(self, *names: str) -> None:
        hide(self.home, fence=self.repository is None)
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
        store = locate_store(store.home)
    elif store.private == store.home:
        drop_broken_links(store.home)
    if os.path.isdir(store.runs):  # noqa: PTH112
        hide(store.home, fence=store.repository is None)
    return replace(store, settings=settings)


def locate_store(path: str | os.PathLike[str] | None = None) -> Store:
    """Return the same with the default settings, since its own may be what is broken. Nothing is written."""
    home = Path(path or os.environ.get("CLEW_HOME") or _nearest(Path.cwd())).expanduser().resolve()
    if repository := _keeper(home):
        main = repository.twin(home)
        store = Store(home, _private(repository, home, main), Settings(), main, repository)
    else:
        store = Store(home, home, Settings(), home, None)
    store.check_in_place()
    return store


def _nearest(start: Path) -> Path:
    return Path(project_of(str(start)) or start, FOLDER)


def _keeper(home: Path) -> Repository | None:
    """Return the repository that keeps a project's private files. A store of another name keeps its own."""
    is_projects = home.name == FOLDER and not os.path.ismount(home)
    repository = repository_of(home.parent) if is_projects else None
    is_of_dotfiles = repository and str(repository.root) == os.path.realpath(os.path.expanduser("~"))  # noqa: PTH111
    return None if is_of_dotfiles else repository


def _private(repository: Repository, home: Path, main: Path) -> Path:
    """Return the folder that has the runs. They are the first to be moved, so a store is never read in two places."""
    kept = repository.private_folder(home)
    with_runs = (folder for folder in (kept, home, main) if os.path.isdir(folder / "runs"))  # noqa: PTH112
    return next(with_runs, kept if os.access(repository.git, os.W_OK) else home)


def _can_move(repository: Repository, private: Path) -> bool:
    """A sandbox may keep git's folder read-only."""
    return all(os.access(folder, os.W_OK) for folder in (repository.git, private) if folder.exists())


def _write_once(path: Path, text: str) -> None:
    if not path.exists() or not path.stat().st_size:  # a full disk leaves an empty one, and git would see the traces
        path.write_text(text, encoding="utf-8")


def file_name(run: str) -> str:
    """The id itself where every file system takes it and keeps it apart from others, else a likeness and a digest."""
    if re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,99}", run) and not RESERVED_ON_WINDOWS.match(run):
        return run
    digest = hashlib.blake2b(run.encode(errors="replace"), digest_size=6).hexdigest()
    return re.sub(r"[^a-z0-9_-]", "_", run.lower())[:60] + "~" + digest


@contextmanager
def searchable_copy(store: Store) -> Iterator[Path]:
    """For its owner alone. File by file, since `copytree` would make the copy read-only too."""
    entries = [root for root in (store.home / "library", store.private / "local") if not root.is_symlink()]
    with TemporaryDirectory(prefix="clew-") as folder:
        for part in (store.home / "clew.toml", store.runs, store.cache, *entries):
            for file in (part, *part.rglob("*")):
                if file.is_file() and not file.is_symlink():
                    copy = Path(folder, file.relative_to(part.parent))
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
        yield Path(folder)
