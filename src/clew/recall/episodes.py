"""Episodes, made when they are first wanted and cached until their run grows."""

import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from clew.ledger.episode import Episode, episode_of
from clew.recall.archive import FOLDER
from clew.store.files.sqlite import warn_corrupt
from clew.store.store import Store
from clew.store.trace import Trace


def load_episode(store: Store, run: str) -> Episode:
    file = store.trace_file(run)
    cached, size = store.cache / FOLDER / "episodes" / f"{file.stem}.json", file.stat().st_size
    try:
        known, episode = msgspec.json.decode(cached.read_bytes(), type=tuple[int, Episode])
        if known == size:
            return episode
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        warn_corrupt(cached, error)
    except OSError:
        pass
    trace = Trace(store, run)
    with trace.reading():
        episode = episode_of(trace)
    with suppress(OSError):  # it is only a cache
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:  # so that a full disk leaves no draft behind
            (draft := Path(folder, "draft")).write_bytes(msgspec.json.encode((trace.log.offset, episode)))
            draft.replace(cached)
        if trace.deleted:  # something in it was forgotten meanwhile
            cached.unlink()
    return episode
