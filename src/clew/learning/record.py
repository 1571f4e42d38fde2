"""What each run was found to show. It is a cache: without it, the runs are read again and none counts twice."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from clew.learning.finding import Finding
from clew.trace.caches import tell_spoilt
from clew.trace.replacing import write_whole
from clew.trace.store import Store

FOLDER = "findings-2"  # raise the number when what is found changes, and every store reads its runs again
LOCK = "learning:all"  # held by whoever writes here


class Reading(Struct, frozen=True, omit_defaults=True, kw_only=True):
    run: str
    size: int  # of its trace
    time: str = ""
    task: str = ""  # a digest, which forks, subagents and repeated trials share; empty for a side call
    lineage: tuple[str, ...] = ()  # the runs whose steps it drew on
    project: str = ""
    topics: tuple[str, ...] = ()
    dictated: tuple[str, ...] = ()  # refs of the calls that a tool spelt out first
    findings: tuple[Finding, ...] = ()
    distilled: int = 0  # the size at which a model read it
    guidelines: tuple[Finding, ...] = ()  # what the model found
    merged: bool = False  # the library has had its findings


def readings(store: Store) -> Iterator[Reading]:
    for file in sorted((store.cache / FOLDER).glob("*.json")):
        try:
            yield msgspec.json.decode(file.read_bytes(), type=Reading)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            tell_spoilt(file, error)
            file.unlink()


def keep(store: Store, new: Iterable[Reading]) -> None:
    (store.cache / FOLDER).mkdir(mode=0o700, exist_ok=True)
    for reading in new:
        write_whole(_file(store, reading.run), msgspec.json.encode(reading))


def drop(store: Store, run: str) -> None:
    _file(store, run).unlink(missing_ok=True)


def drop_others(store: Store) -> None:
    """What another version left, and what a crash did."""
    for file in store.cache.glob("findings-*/*"):
        if file.parent.name != FOLDER or file.suffix != ".json":
            file.unlink()


def _file(store: Store, run: str) -> Path:
    return store.cache / FOLDER / store.trace_file(run).with_suffix(".json").name
