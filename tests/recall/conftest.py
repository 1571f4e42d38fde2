import pytest
import toy_models

from clew import Memory


@pytest.fixture
def embedding_memory(home, monkeypatch):
    monkeypatch.setenv("CLEW_ENCODER", "toy_models:Encoder")
    monkeypatch.setenv("CLEW_RERANKER", "toy_models:Reranker")
    toy_models.Encoder.embedded.clear()
    with Memory(home) as memory:
        yield memory
