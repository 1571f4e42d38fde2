import pytest
from standin import StandIn

from clew.store.store import find_store


@pytest.fixture
def store(home):
    return find_store(home)


@pytest.fixture
def server():
    with StandIn() as server:
        yield server
