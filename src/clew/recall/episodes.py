"""Episodes, made when they are first wanted and cached until their run changes."""

from contextlib import suppress

import msgspec

from clew.ledger.episode import Episode, episode_of
from clew.store.interfaces import Cache
from clew.store.refs import safe_name
from clew.store.store import Store
from clew.store.trace import Trace


def load_episode(store: Store, run: str) -> Episode:
    key, head = f"{safe_name(run)}.json", store.runs.head(run)
    version = head.version if head else ""
    with suppress(OSError, ValueError):  # it is only a cache
        known, episode = msgspec.json.decode(store.documents.get(Cache.EPISODES, key) or b"", type=tuple[str, Episode])
        if known == version:
            return episode
    trace = Trace(store, run)
    with trace.reading():
        episode = episode_of(trace)
    with suppress(OSError):
        store.documents.put(Cache.EPISODES, key, msgspec.json.encode((version, episode)))
        if store.runs.head(run) != head:  # something in it may have been forgotten meanwhile
            store.documents.put(Cache.EPISODES, key, None)
    return episode
