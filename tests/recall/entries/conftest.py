from datetime import UTC, datetime

import pytest
import toy_models

from clew.library.library import Library
from clew.models.encoders import Models
from clew.recall.search import Search
from clew.store.interfaces import Cache
from clew.store.store import find_store
from clew.store.traces import Traces


@pytest.fixture
def write(home):
    """Save an entry as a person would."""

    def save(ref, text, **fields):
        path = home / "library" / ref
        path.parent.mkdir(parents=True, exist_ok=True)
        matter = "".join(f"{name}: {value}\n" for name, value in fields.items())
        path.write_text(f"---\n{matter}---\n{text}\n" if fields else f"{text}\n", encoding="utf-8")
        return path

    return save


@pytest.fixture
def open_search(home):
    """Each search has a library of its own, as another process would."""
    opened = []

    def make(encoder="none", reranker="none", quick=False):
        store = find_store(home)
        library = Library(store, lambda: datetime(2026, 6, 1, tzinfo=UTC))
        models = Models(type(store.settings)(encoder=encoder, reranker=reranker))
        opened.extend([Search(Traces(store), lambda: library, models, quick=quick), library])
        return opened[-2].entries

    toy_models.Encoder.embedded.clear()
    yield make
    for one in opened:
        one.close()


@pytest.fixture
def entries(open_search):
    return open_search()


@pytest.fixture
def cache(home):
    return find_store(home).cache_folder(Cache.ENTRIES)
