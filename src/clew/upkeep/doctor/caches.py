"""The caches: whether they can be read, and making them again."""

import os
import re
import shutil
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tantivy

from clew.memory import Memory
from clew.store.diagnosis import Diagnosis, fault, ok, warning
from clew.store.disk import Unwritable
from clew.store.files.sqlite import is_corrupt, remove, with_repair
from clew.store.store import Store
from clew.upkeep.forget.caches import is_outdated

FIXABLE = ("corrupt-cache", "outdated-cache")
TABLE = "passages.sqlite"  # the words and the vectors beside it follow its rows, and are of no use without it
NO_CODE = 0x80  # a vector's codes lie within ±127, so this byte is garbage
SAMPLED = 65_536  # of the last codes; the whole file may be hundreds of megabytes
FOOTER_LENGTH = 200  # bytes at most
_FOOTER = re.compile(rb'\{"version":\{[^{}]*\},"crc":(\d+)\}.{8}\Z', re.DOTALL)
_FIX = "run `clew doctor --fix`; a cache holds nothing that the traces and the entries do not"


def check(store: Store) -> Iterator[Diagnosis]:
    if store.cache.is_dir():
        yield from list(_within(store.cache)) or [ok("cache", "sound")]


def rebuild(store: Store, findings: Sequence[Diagnosis]) -> tuple[str, ...]:
    """Remove those caches, and index by words again. Vectors stay, if they and their table are sound."""
    paths = [Path(one.path) for one in findings if one.kind in FIXABLE]
    for path in (path.parent if path.name == TABLE else path for path in paths):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        remove(path)
    if paths:
        with suppress(Unwritable), Memory(store.home) as memory:  # the next examination names a full disk
            memory.sync(vectors=False)
    return tuple(map(str, paths))


def query(path: Path, statement: str) -> list[Any]:
    """Opening a database in the usual way, even to read, would write the two files of its log."""
    is_logging = all(os.path.exists(f"{path}-{part}") for part in ("wal", "shm"))  # noqa: PTH110
    address = f"{path.as_uri()}?mode=ro&{'readonly_shm' if is_logging else 'immutable'}=1"
    with closing(sqlite3.connect(address, uri=True)) as db:
        return db.execute(statement).fetchall()


def _within(folder: Path) -> Iterator[Diagnosis]:
    for path in _listed(folder):
        if path.name in ("workshop", "said") or path.name.endswith(("-wal", "-shm")):
            continue
        if is_outdated(path.name):
            yield warning("outdated-cache", path, "another version of Clew made it, and this one does not use it", _FIX)
        elif damage := _damage(path):
            yield fault("corrupt-cache", path, f"it is corrupt: {damage}", _FIX)
        elif path.is_dir() and not (path.is_symlink() or _is_words(path)):
            yield from _within(path)


def _listed(folder: Path) -> list[Path]:
    """Not by `glob`, to which a folder that may not be read is an empty one."""
    with suppress(FileNotFoundError):  # an index was renewed meanwhile
        return sorted(folder.iterdir())
    return []


def _is_words(path: Path) -> bool:
    return path.name.partition("-")[0] == "words" and path.is_dir()


def _damage(path: Path) -> str:
    """A file that changes while it is read may only seem corrupt, so it gets the benefit of the doubt."""
    with suppress(FileNotFoundError):
        before, damage = path.stat().st_mtime_ns, ""
        if path.suffix == ".sqlite":
            damage = _of_database(path)
        elif _is_words(path):
            damage = _of_words(path)
        elif path.suffix == ".scales":
            damage = _of_vectors(path)
        elif path.suffix == ".json":
            damage = _of_json(path)
        return damage if path.stat().st_mtime_ns == before else ""
    return ""


def _of_database(path: Path) -> str:
    if not path.stat().st_size:
        return "it is empty"
    try:
        verdict = str(query(path, "pragma quick_check(1)")[0][0])
    except (sqlite3.Error, UnicodeDecodeError) as error:
        return str(error) if is_corrupt(error) else ""
    return "" if verdict == "ok" else verdict.splitlines()[-1]


def _of_words(folder: Path) -> str:
    try:
        with_repair(lambda: tantivy.Index.open(str(folder)).searcher())
    except ValueError as error:
        is_new = not any(folder.glob("*.json"))
        return "the word index cannot be opened" if is_corrupt(error, ValueError) and not is_new else ""
    return "the word index is garbled" if any(map(_fails_checksum, _listed(folder))) else ""


def _fails_checksum(path: Path) -> bool:
    """tantivy ends a file with a checksum that it never looks at, so damage in the middle only loses hits."""
    data = path.read_bytes()
    footer = _FOOTER.search(data, max(len(data) - FOOTER_LENGTH, 0))
    return footer is not None and zlib.crc32(memoryview(data)[: footer.start()]) != int(footer[1])


def _of_vectors(scales: Path) -> str:
    codes = scales.with_suffix(".codes")
    if (codes.stat().st_size if codes.exists() else 0) < scales.stat().st_size:
        return "the vectors that it counts are missing"
    last = np.fromfile(codes, np.uint8, offset=max(codes.stat().st_size - SAMPLED, 0))
    return "its vectors are garbled" if NO_CODE in last or not (np.fromfile(scales, np.float32) >= 0).all() else ""


def _of_json(path: Path) -> str:
    try:
        msgspec.json.decode(path.read_bytes())
    except (msgspec.DecodeError, UnicodeDecodeError):
        return "it is no JSON"
    return ""
