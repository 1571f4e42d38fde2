"""Episodes, made when they are first wanted and cached until their run grows."""

import os
import tempfile
from contextlib import suppress

import msgspec

from clew.ledger.episode import Episode, episode_of
from clew.recall.archive import FOLDER
from clew.trace.store import Store
from clew.trace.trace import Trace


def load_episode(store: Store, run: str) -> Episode:
    file = store.trace_file(run)
    cached, size = store.cache / FOLDER / "episodes" / f"{file.stem}.json", file.stat().st_size
    with suppress(OSError, msgspec.DecodeError):
        known, episode = msgspec.json.decode(cached.read_bytes(), type=tuple[int, Episode])
        if known == size:
            return episode
    trace = Trace(store, run)
    with trace.reading():
        episode = episode_of(trace)
    with suppress(OSError):  # it is only a cache
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as draft:
            draft.write(msgspec.json.encode((trace.log.offset, episode)))
        os.replace(draft.name, cached)  # noqa: PTH105
        if trace.deleted:  # something in it was forgotten meanwhile
            cached.unlink()
    return episode
