"""Which project a folder belongs to."""

from pathlib import Path

from clew.trace.locating import holds_home, project_of


def project_at(folder: Path) -> Path | None:
    """The nearest repository or folder with a store, else the folder itself. The home folder is no project."""
    found = (Path(project_of(str(folder)) or folder), folder)
    return next((one for one in found if not holds_home(str(one))), None)


def is_root(folder: Path) -> bool:
    return project_of(str(folder)) == str(folder)


def is_within(folder: Path, project: Path) -> bool:
    """A repository or a store further down is another project."""
    return folder.is_relative_to(project) and project not in Path(project_of(str(folder)) or project).parents
