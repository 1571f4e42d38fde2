"""What takes the room in a store."""

from contextlib import suppress
from pathlib import Path

from clew.pruning.limits import spelt
from clew.trace.store import Store

WORTH_NAMING = 1_000_000  # bytes
_BESIDE_TRACES = ("cache", "workshop", "calls", "journal")  # the folders that grow with use


def size_of(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(OSError):
            total += file.lstat().st_size
    return total


def beside_traces(store: Store) -> str:
    """The other large folders, the largest first; empty if there is none."""
    sizes = sorted(((size_of(store.private / name), name) for name in _BESIDE_TRACES), reverse=True)
    return ", ".join(f"{spelt(size)} in {name}/" for size, name in sizes if size >= WORTH_NAMING)
