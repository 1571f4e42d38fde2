"""The traces, line by line."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from clew.store.diagnosis import Diagnosis, fault, ok, warning
from clew.store.files.log import Unreadable, decode_record, open_trace
from clew.store.records import Start
from clew.store.refs import run_of
from clew.store.store import Store
from clew.upkeep.doctor.locks import is_held
from clew.upkeep.prune import spelt

LINES_NAMED = 5


def check(store: Store) -> Iterator[Diagnosis]:
    sizes, parents = dict[Path, int](), dict[Path, str]()
    for file in store.trace_files():
        try:
            yield from _lines(store, file, parents)
            sizes[file] = file.stat().st_size
        except FileNotFoundError:  # pruned meanwhile
            continue
        except Unreadable as error:
            yield fault("newer-format" if error.opening else "unreadable", file, error.cause, error.mend)
        except OSError as error:
            yield fault("unreadable", file, f"it cannot be read: {error.strerror}", "check the disk")
    for file, parent in parents.items():
        if not store.trace_file(parent).exists():
            mend = "restore that run's trace, or delete this one; `clew prune` spares what forks need"
            yield warning("orphan", file, f"it is a fork of {parent}, which has gone with the earlier steps", mend)
    yield ok("runs", f"{len(sizes):,}, in {spelt(sum(sizes.values()))}" if sizes else "none")


def _lines(store: Store, file: Path, parents: dict[Path, str]) -> Iterator[Diagnosis]:
    broken, size, line, first = [], 0, b"\n", None
    with open_trace(file)[0] as lines:
        lines.seek(0)
        for number, line in enumerate(lines, 1):
            size += len(line)
            try:
                record = decode_record(line)
                first = first or record
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                if line.endswith(b"\n") and line.strip() and not line.endswith(b" (torn)\n"):
                    broken.append(number)
    if isinstance(first, Start) and store.trace_file(first.id) != file:
        mend = "move it out of runs/, or give it that name if it is the one to keep"
        yield warning("stray", file, f"it is a copy of {store.trace_file(first.id).name}, and is not searched", mend)
    elif isinstance(first, Start) and first.parent:
        parents[file] = run_of(first.parent)
    elif first and not isinstance(first, Start):
        mend = "restore the file from a backup, or move it out of runs/"
        yield fault("no-start", file, "its opening record has gone, so a rebuilt index leaves this run out", mend)
    if broken:
        named = ", ".join(map(str, broken[:LINES_NAMED])) + ", …" * (len(broken) > LINES_NAMED)
        what = f"lines {named} are" if broken[1:] else f"line {named} is"
        mend = "while no agent is at that run, restore the file or delete what is broken; then run `clew sync`"
        yield fault("broken-line", file, f"{what} broken, and skipped; the rest is read", mend)
    if not line.endswith(b"\n") and not is_held(store.runs / ".locks" / file.stem) and file.stat().st_size == size:
        text = "its last line is torn, as a writer died or the disk was full; all before it is read"
        yield warning("torn-line", file, text, "none is needed; the run's next step closes the line off")
