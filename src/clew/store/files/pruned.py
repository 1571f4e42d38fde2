"""What is kept of a user's run once it is pruned, so that forgetting the user still finds whatever quotes it.

Its id stays that user's, or a ref into it could come to mean another's step.
"""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from clew.store.disk import write_atomically
from clew.store.refs import safe_name as file_name
from clew.store.store import Store

FOLDER = ".pruned"


class PrunedRun(msgspec.Struct, frozen=True):
    run: str
    user: str
    steps: int  # the number of its last

    @property
    def refs(self) -> list[str]:
        return [f"{self.run}:{number}" for number in range(1, self.steps + 1)]


def stub_file(store: Store, run: str) -> Path:
    return store.runs.folder / FOLDER / file_name(run)


def stub_of(store: Store, run: str) -> PrunedRun | None:
    return _read(stub_file(store, run))


def stubs_of(store: Store, user: str) -> Iterator[PrunedRun]:
    stubs = map(_read, sorted(store.runs.glob(f"{FOLDER}/[!.]*")))
    return (stub for stub in stubs if stub and stub.user == user)


def keep_stub(store: Store, stub: PrunedRun) -> None:
    """Write a stub, under its run's lock. It covers an earlier run that had the id."""
    file, earlier = stub_file(store, stub.run), stub_of(store, stub.run) or stub
    file.parent.mkdir(mode=0o700, exist_ok=True)
    both = PrunedRun(stub.run, stub.user, max(stub.steps, earlier.steps))
    write_atomically(file, msgspec.json.encode(both), draft_name=f".{file.name}")


def _read(file: Path) -> PrunedRun | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=PrunedRun)
    except (OSError, msgspec.DecodeError):
        return None
