"""The git repository around a folder."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from clew.trace.locating import git_folders, private_folder_of

EMPTY = "clew-empty"  # a repository with nothing in it, which `hiding.py` makes
GIT_SECONDS = 20


class Repository(NamedTuple):
    root: Path  # of the worktree that holds the folder
    main: Path  # of the main worktree; git's folder if that cannot be told, as in a bare repository
    git: Path  # the folder that its worktrees share

    def twin(self, path: Path) -> Path:
        """Return the same path in the main worktree."""
        return self.main / path.relative_to(self.root)

    def private_folder(self, home: Path) -> Path:
        return Path(private_folder_of(str(self.git), str(home.parent.relative_to(self.root))))


def repository_of(folder: Path) -> Repository | None:
    """Return the repository whose worktree holds a folder. None holds what lies in git's own folder."""
    root = next((one for one in (folder, *folder.parents) if os.path.exists(one / ".git")), None)  # noqa: PTH110
    if root is None:
        return None
    own, git = map(Path, git_folders(str(root)))
    if git.name == EMPTY or folder.is_relative_to(git) or not os.path.exists(git / "HEAD"):  # noqa: PTH110
        return None
    return Repository(root, root if own == git else git.parent if git.name == ".git" else git, git)


def listed(folder: Path, *which: str) -> list[str] | None:
    """Return the files that `git ls-files` lists in a folder; None if there is no repository, or no git."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--exclude-standard", *which]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=GIT_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]
