"""Which folder holds a project's store. Every hook loads this, so it does without `pathlib`."""

# ruff: noqa: PTH110, PTH111, PTH112, PTH118, PTH120
import os

FOLDER = ".clew"


def project_of(start: str) -> str | None:
    """The nearest folder with a store or a repository: a store further up must never serve two projects."""
    folder, below = start, ""
    while folder != below:
        if os.path.isdir(os.path.join(folder, FOLDER)) or os.path.exists(os.path.join(folder, ".git")):
            return folder
        folder, below = os.path.dirname(folder), folder
    return None


def is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def holds_home(folder: str) -> bool:
    """The home folder may be a repository of dotfiles, but it is no project, and nor is any folder above it."""
    return is_within(os.path.realpath(os.path.expanduser("~")), folder)
