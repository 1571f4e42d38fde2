"""Taking passages out of the indexes. No file can be trusted to drop a word, so they are made anew, keeping vectors."""

import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from clew.recall.indexes import Indexes, read_passages
from clew.recall.query import Filter
from clew.store.files.runs import Log
from clew.store.index.vectors import copy_vectors
from clew.store.store import Store


def renew(store: Store, runs: list[str], opened: Callable[[], Indexes]) -> None:
    """Bring the table into line with traces that were deleted or written anew. The caller holds the index's lock."""
    table = opened().table
    logs = {run: Log(store.trace_file(run)) for run in runs}
    stated = {run: read_passages(log) for run, log in logs.items()}
    held = {passage: row for run in runs for row, passage in table.get(table.rows(Filter(runs=(run,)))).items()}
    gone = [held[passage] for passage in held.keys() - {passage for run in runs for passage in stated[run][1]}]
    if (deleted := [run for run, log in logs.items() if not log.offset]) or gone:
        _replace(store, opened(), gone, deleted)
    table = opened().table
    for run, log in logs.items():
        user, found, removed = stated[run]
        if run not in deleted:
            table.add(run, user, [passage for passage in found if passage not in held], removed, log)


def clear_around(table: Path, generation: str) -> None:
    """Remove all but the table and its generation: older ones, what a crash left half made, and the episodes."""
    for path in table.parent.iterdir():
        if path.is_dir() and path.name != generation:
            shutil.rmtree(path)
        elif path.is_file() and not path.name.startswith(table.name):
            path.unlink()


def _replace(store: Store, old: Indexes, gone: Collection[int], deleted: Collection[str]) -> None:
    """The new generation has no word index yet; catching up makes it."""
    path = old.table.path
    clear_around(path, old.table.generation)
    try:
        generation = old.table.copy(draft := path.with_name("draft.sqlite"), gone, deleted)
        (path.parent / generation).mkdir()
        for scales in old.folder.glob("*.scales"):
            copy_vectors(scales, path.parent / generation / scales.name, len(old.table), gone)
    except BaseException:
        clear_around(path, old.table.generation)  # a copy that filled the disk would keep it full
        raise
    old.close()  # Windows moves nothing that is open
    with store.lock("recall:open"):
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        draft.replace(path)
        old.folder.rename(path.with_name("old"))  # which is how every process knows to open the new one
    clear_around(path, generation)
