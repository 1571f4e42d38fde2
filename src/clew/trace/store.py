"""Where a store is, and where its files go."""

import hashlib
import os
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from clew.errors import ClewError
from clew.trace.disk import NO_ROOM, unusable
from clew.trace.locating import FOLDER, project_of
from clew.trace.locks import locked
from clew.trace.records import FORMAT
from clew.trace.settings import Settings, read_settings

LOCK_SECONDS = 30  # far longer than any step takes, so a holder this slow is stuck
_IGNORED = "# Private to this machine.\n/cache/\n/local/\n/runs/\n/usage.jsonl\n/workshop/\n"
RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)")


@dataclass(frozen=True)
class Store:
    home: Path
    private: Path  # `home`, or its twin in the repository's main worktree
    settings: Settings

    @property
    def runs(self) -> Path:
        return self.private / "runs"

    @property
    def cache(self) -> Path:
        return self.private / "cache"

    def trace_file(self, run: str) -> Path:
        return self.runs / f"{_file_name(run)}.jsonl"

    def trace_files(self) -> list[Path]:
        """Not by `glob`, to which a folder that may not be read is an empty one."""
        try:
            return sorted(file for file in self.runs.iterdir() if file.suffix == ".jsonl")
        except (FileNotFoundError, NotADirectoryError):
            return []

    def lock(self, name: str, seconds: float = LOCK_SECONDS) -> AbstractContextManager[None]:
        return locked(self.runs.joinpath(".locks", _file_name(name)), seconds)

    def private_folder(self, name: str) -> Path:
        """A folder for its owner alone. It hides itself from git, as an older store's `.gitignore` does not name it."""
        folder = self.private / name
        if not folder.exists():
            self.create()
            folder.mkdir(mode=0o700, exist_ok=True)
        _write_once(folder / ".gitignore", "*\n")
        return folder

    def create(self) -> None:
        try:
            for folder in {self.home, self.private}:
                folder.mkdir(parents=True, exist_ok=True)
                _write_once(folder / ".gitignore", _IGNORED)
            _write_once(self.home / "clew.toml", f"format = {FORMAT}\n")
            for folder in (self.runs, self.runs / ".locks", self.cache):
                folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            if error.errno in NO_ROOM or self.runs.exists():
                raise unusable(self.home, self.home, error) from error
            raise ClewError(f"cannot make a store at {self.home}: {error.strerror}; choose another folder") from error


def find_store(path: str | os.PathLike[str] | None = None) -> Store:
    """The store at `path`, else at $CLEW_HOME, else the nearest one. Nothing is written."""
    store = locate_store(path)
    return Store(store.home, store.private, read_settings(store.home / "clew.toml"))


def locate_store(path: str | os.PathLike[str] | None = None) -> Store:
    """The same with the default settings, since its own may be what is broken."""
    home = Path(path or os.environ.get("CLEW_HOME") or _nearest(Path.cwd())).expanduser().resolve()
    main = _main_worktree(home.parent) if home.name == FOLDER else None
    return Store(home, main / FOLDER if main else home, Settings())


def _nearest(start: Path) -> Path:
    return Path(project_of(str(start)) or start, FOLDER)


def _main_worktree(root: Path) -> Path | None:
    try:
        git = root / (root / ".git").read_text(encoding="utf-8").removeprefix("gitdir:").strip()
        common = (git / (git / "commondir").read_text(encoding="utf-8").strip()).resolve()
    except (OSError, ValueError):
        return None
    return common.parent if common.name == ".git" else None


def _write_once(path: Path, text: str) -> None:
    if not path.exists() or not path.stat().st_size:  # a full disk leaves an empty one, and git would see the traces
        path.write_text(text, encoding="utf-8")


def _file_name(run: str) -> str:
    """The id itself where every file system takes it and keeps it apart from others, else a likeness and a digest."""
    if re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,99}", run) and not RESERVED_ON_WINDOWS.match(run):
        return run
    digest = hashlib.blake2b(run.encode(errors="replace"), digest_size=6).hexdigest()
    return re.sub(r"[^a-z0-9_-]", "_", run.lower())[:60] + "~" + digest
