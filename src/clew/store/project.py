"""Which folder holds a project's store. Every hook loads this, so it does without `pathlib`."""

import os

# ruff: noqa: PTH110, PTH111, PTH112, PTH118, PTH120, PTH123


FOLDER = ".clew"
SUBFOLDERS = "clew.d"  # in git's folder, for the private files of projects below the root


def project_of(start: str) -> str | None:
    """Return the nearest folder with a store or a repository: a store further up must never serve two projects."""
    folder, passed = start, list[str]()
    while folder not in passed:
        if os.path.exists(os.path.join(folder, ".git")):
            # A checkout or `git clean` may have taken a subfolder's .clew away, and its store is still there.
            git = git_folders(folder)[1]
            kept = (one for one in passed if os.path.isdir(private_folder_of(git, os.path.relpath(one, folder))))
            return next(kept, folder)
        if os.path.isdir(os.path.join(folder, FOLDER)):
            return folder
        passed.append(folder)
        folder = os.path.dirname(folder)
    return None


def git_folders(root: str) -> tuple[str, str]:
    """Return a worktree's own git folder, and the one that all the repository's worktrees share."""
    own = _followed(root, os.path.join(root, ".git")) or os.path.join(root, ".git")
    return own, _followed(own, os.path.join(own, "commondir")) or own


def private_folder_of(git: str, project: str) -> str:
    """Return where a git folder keeps the private files of a project, which is given from the repository's root."""
    return os.path.join(git, "clew") if project == os.curdir else os.path.join(git, SUBFOLDERS, project, FOLDER)


def is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def holds_home(folder: str) -> bool:
    """Return whether it is the home folder or above it. That may be a repository of dotfiles, but is no project."""
    return is_within(os.path.realpath(os.path.expanduser("~")), folder)


def _followed(start: str, pointer: str) -> str | None:
    """Return the folder that one of git's files names, or None if there is no such file."""
    try:
        with open(pointer, "rb") as file:
            return os.path.realpath(os.path.join(start, os.fsdecode(file.read().removeprefix(b"gitdir:").strip())))
    except (OSError, ValueError):
        return None
