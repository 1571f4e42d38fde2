import pytest

from clew.store.store import Store

BACK_ENDS = {"files": Store}  # each opens the store at a folder


@pytest.fixture(params=BACK_ENDS)
def open_store(request, home):
    """Opens the same store each time, as another process would. Tests that use it are the back ends' contract."""
    opened = []

    def open():
        opened.append(BACK_ENDS[request.param](home))
        return opened[-1]

    yield open
    for store in opened:
        store.catalogue.close()


@pytest.fixture
def store(open_store):
    (store := open_store()).create()
    return store
