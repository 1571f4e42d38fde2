"""Which project a folder belongs to."""

from pathlib import Path

from clew.trace.store import FOLDER, find_store


def project_at(folder: Path) -> Path | None:
    """The nearest repository or folder with a store, else the folder itself. The home folder is no project."""
    outside = {Path.home().resolve(), *Path.home().resolve().parents}
    roots = (one for one in (folder, *folder.parents) if one not in outside and _is_root(one))
    return None if folder in outside else next(roots, folder)


def is_within(folder: Path, project: Path) -> bool:
    """A repository or a store further down is another project."""
    if not folder.is_relative_to(project):
        return False
    return not any(_is_root(one) for one in (folder, *folder.parents) if project in one.parents)


def main_worktree(project: Path) -> Path:
    store = find_store(project / FOLDER)
    return project if store.private == store.home else store.private.parent


def git_folder(project: Path) -> Path | None:
    git = main_worktree(project) / ".git"
    return git if git.is_dir() else None


def _is_root(folder: Path) -> bool:
    return (folder / ".git").exists() or (folder / FOLDER).is_dir()
