"""The git repository around a folder."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clew.trace.locating import git_folders, private_folder_of

EMPTY = "clew-empty"  # a repository with nothing in it, which `hiding.py` makes
GIT_SECONDS = 20
# Git's variables, but for those that say where it and its settings are: `safe.directory` may come by them.
_OF_ONE_COMMAND = re.compile(r"GIT_(?!CONFIG_|EXEC_PATH|CEILING_DIRECTORIES|DISCOVERY_ACROSS_FILESYSTEM)")


class Repository(NamedTuple):
    root: Path  # of the worktree that holds the folder
    main: Path  # of the main worktree; git's folder if that cannot be told, as in a bare repository
    git: Path  # the folder that its worktrees share

    def twin(self, path: Path) -> Path:
        """Return the same path in the main worktree."""
        return self.main / path.relative_to(self.root)

    def worktrees(self) -> list[Path]:
        """Return the root of each worktree, some of which may have been deleted."""
        roots = [self.root, self.main]
        for pointer in self.git.glob("worktrees/*/gitdir"):
            with suppress(OSError):
                roots.append((pointer.parent / os.fsdecode(pointer.read_bytes().strip())).resolve().parent)
        return list(dict.fromkeys(roots))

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


def run_git(folder: Path, *arguments: str, given: bytes = b"", seconds: float = GIT_SECONDS) -> bytes:
    """Return what git prints in a folder. Raises OSError if git fails, or is missing.

    A hook's environment names its own repository, index and worktree, which git would take for this folder's.
    """
    environment = {name: value for name, value in os.environ.items() if not _OF_ONE_COMMAND.match(name)}
    # Reading must neither write git's index nor start its file monitor.
    command = ["git", "-c", "core.fsmonitor=false", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, input=given, capture_output=True, timeout=seconds, check=True
        )
    except subprocess.CalledProcessError as error:
        said = os.fsdecode(error.stderr).strip().partition("\n")[0]
        raise OSError(f"`git {arguments[0]}` failed: {said or error.returncode}") from error
    except subprocess.TimeoutExpired as error:
        raise OSError(f"`git {arguments[0]}` took over {seconds} seconds") from error
    return done.stdout


def ls_files(folder: Path, *which: str) -> list[str]:
    """Return the files that `git ls-files` lists in a folder. Raises OSError if git cannot tell."""
    names = run_git(folder, "ls-files", "-z", "--exclude-standard", *which)
    return [os.fsdecode(name) for name in names.split(b"\0") if name]


def listed(folder: Path, *which: str) -> list[str] | None:
    """Return the same, or None if there is no repository, or no git."""
    try:
        return ls_files(folder, *which)
    except OSError:
        return None
