"""The caches that other versions of Clew have left in a store. This one does not read them, but they hold its words."""

import re
from pathlib import Path

from clew.library import library
from clew.store.files import catalogue
from clew.store.interfaces import Cache
from clew.store.store import Store
from clew.upkeep.lessons import findings as record

_CURRENT = (Cache.STEPS, catalogue.FILE, Cache.SLIPS, record.FOLDER, library.FOLDER, "search-3")
_VERSION = re.compile(r"-\d+")


def is_outdated(name: str) -> bool:
    """Whether a file or a folder in `cache/` is another version's. A database's logs go with it."""
    name = name.removesuffix("-wal").removesuffix("-shm")
    return name not in _CURRENT and _VERSION.sub("", name) in (_VERSION.sub("", one) for one in _CURRENT)


def outdated_caches(store: Store) -> list[Path]:
    found = [*store.cache.glob("*"), *(store.cache / library.FOLDER).glob("*/*")]
    return [path for path in found if is_outdated(path.name)]
