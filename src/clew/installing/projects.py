"""Which project a folder belongs to, and which repository."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clew.trace.store import FOLDER


class Repository(NamedTuple):
    root: Path  # of its main worktree
    git: Path  # the folder that its worktrees share


def project_at(folder: Path) -> Path | None:
    """The nearest repository or folder with a store, else the folder itself. The home folder is no project."""
    home = Path.home().resolve()
    roots = (one for one in (folder, *folder.parents) if not home.is_relative_to(one) and is_root(one))
    return None if home.is_relative_to(folder) else next(roots, folder)


def is_root(folder: Path) -> bool:
    return (folder / ".git").exists() or (folder / FOLDER).is_dir()


def is_within(folder: Path, project: Path) -> bool:
    """A repository or a store further down is another project."""
    if not folder.is_relative_to(project):
        return False
    return not any(is_root(one) for one in (folder, *folder.parents) if project in one.parents)


def repository_of(project: Path) -> Repository | None:
    root = next((one for one in (project, *project.parents) if (one / ".git").exists()), None)
    if root is None:
        return None
    git = root / ".git"
    with suppress(OSError, ValueError):  # in a submodule or a worktree it is a file, and a worktree's leads on
        git = (root / git.read_text(encoding="utf-8").removeprefix("gitdir:").strip()).resolve()
        git = (git / (git / "commondir").read_text(encoding="utf-8").strip()).resolve()
    return Repository(git.parent if git.name == ".git" else root, git) if git.is_dir() else None
