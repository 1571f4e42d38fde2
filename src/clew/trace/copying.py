"""A passing copy of a store that cannot be written. Even a search writes: locks, and the logs of its indexes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from clew.trace.store import Store


@contextmanager
def searchable_copy(store: Store) -> Iterator[Path]:
    """For its owner alone. File by file, since `copytree` would make the copy read-only too."""
    entries = [root for root in (store.home / "library", store.private / "local") if not root.is_symlink()]
    with TemporaryDirectory(prefix="clew-") as folder:
        for part in (store.home / "clew.toml", store.runs, store.cache, *entries):
            for file in (part, *part.rglob("*")):
                if file.is_file() and not file.is_symlink():
                    copy = Path(folder, file.relative_to(part.parent))
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
        yield Path(folder)
