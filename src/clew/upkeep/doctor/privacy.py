"""What git and other users can see, and what git's folder keeps for no project."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from clew.store.diagnosis import Diagnosis, fault, warning
from clew.store.git import PRIVATE, listed
from clew.store.project import FOLDER, SUBFOLDERS
from clew.store.store import Store


def check(store: Store) -> Iterator[Diagnosis]:
    for root in dict.fromkeys((store.home, store.main)):
        for name, count in _private(listed(root, "--cached")).items():
            mend = f"run `git rm -r --cached {name}` in {root}; what was committed stays in git's history"
            yield fault("in-git", root / name, f"it is private, and git tracks it (files: {count:,})", mend)
        for name in _private(listed(root, "--others")):
            mend = f"add the line /{name} to {root / '.gitignore'}"
            yield fault("in-git", root / name, "it is private, and git does not ignore it", mend)
    if sys.platform != "win32" and store.private.exists() and store.private.stat().st_mode & 0o011:
        for path in filter(_is_open, (store.private / name for name in PRIVATE)):
            yield warning("open-to-others", path, "it is private, and other users can read it", "run `chmod go=` on it")


def left_behind(store: Store) -> Iterator[Diagnosis]:
    """Name the private folders of subfolders that no worktree has. One follows a move only by its links."""
    if not (repository := store.repository):
        return
    for folder, names, _ in os.walk(top := repository.git / SUBFOLDERS):
        if FOLDER in names:
            names.remove(FOLDER)
            project = Path(folder).relative_to(top)
            is_used = any(_has_files(root / project) for root in repository.worktrees())
            if not is_used and Path(folder, FOLDER) != store.private:
                text = f"it has the runs and private entries of {project}, which was moved or is on another branch"
                there = top / "NEW_PATH" / FOLDER
                here = "" if store.home.parent == repository.root else f" (for this project, {store.private})"
                mend = f"if it was moved, copy all of this but cache/ into {there}{here}, and then delete this"
                yield warning("left-behind", Path(folder, FOLDER), text, mend)


def _has_files(folder: Path) -> bool:
    """A checkout that moves a subfolder leaves Clew's links where it was."""
    return any(path.is_file() and not path.is_symlink() for path in folder.rglob("*"))


def _private(names: list[str] | None) -> Counter[str]:
    tops = (name.partition("/")[0] for name in names or () if not name.endswith("/.gitignore"))
    return Counter(top for top in tops if top in PRIVATE)


def _is_open(path: Path) -> bool:
    return path.exists() and bool(path.stat().st_mode & 0o044)
