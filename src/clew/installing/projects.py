"""Which project a folder belongs to, and which repository."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clew.trace.locating import holds_home, project_of


class Repository(NamedTuple):
    root: Path  # of its main worktree
    git: Path  # the folder that its worktrees share


def project_at(folder: Path) -> Path | None:
    """The nearest repository or folder with a store, else the folder itself. The home folder is no project."""
    found = (Path(project_of(str(folder)) or folder), folder)
    return next((one for one in found if not holds_home(str(one))), None)


def is_root(folder: Path) -> bool:
    return project_of(str(folder)) == str(folder)


def is_within(folder: Path, project: Path) -> bool:
    """A repository or a store further down is another project."""
    return folder.is_relative_to(project) and project not in Path(project_of(str(folder)) or project).parents


def repository_of(project: Path) -> Repository | None:
    root = next((one for one in (project, *project.parents) if (one / ".git").exists()), None)
    if root is None:
        return None
    git = root / ".git"
    with suppress(OSError, ValueError):  # in a submodule or a worktree it is a file, and a worktree's leads on
        git = (root / git.read_text(encoding="utf-8").removeprefix("gitdir:").strip()).resolve()
        git = (git / (git / "commondir").read_text(encoding="utf-8").strip()).resolve()
    return Repository(git.parent if git.name == ".git" else root, git) if git.is_dir() else None
