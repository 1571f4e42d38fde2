import sys

import numpy as np
import pytest

from clew.errors import ModelUnavailable
from clew.models.encoders import load_encoder, load_reranker

MODULE = """
class Lengths:
    name = "lengths-1"
    def passages(self, texts): return [self.query(text) for text in texts]
    def query(self, text): return [len(text), 0]
    def score(self, query, text): return text.count(query)

class Faulty:
    def passages(self, texts): return [[1, 2]]
    def query(self, text): raise RuntimeError("out of\\nmemory")
    def score(self, query, text): return float("nan")

lengths = Lengths()
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("spec", ["mine:Lengths", "mine:lengths"])
def test_a_class_or_an_object_serves_and_its_vectors_are_scaled(spec):
    encoder = load_encoder(spec, download=False)
    assert encoder.name == "lengths-1"
    assert encoder.passages(["port", ""]).tolist() == [[1, 0], [0, 0]]
    assert encoder.query("port").dtype == np.float32
    assert load_reranker(spec, download=False).score("a", "banana") == 3


@pytest.mark.parametrize(
    ("spec", "cause"), [("absent:Thing", "No module"), ("mine:Absent", "no attribute"), ("mine:__name__", "passages")]
)
def test_a_path_that_leads_to_no_encoder_is_reported(spec, cause):
    with pytest.raises(ModelUnavailable, match=cause):
        load_encoder(spec, download=False)


def test_faults_in_use_become_one_line():
    encoder = load_encoder("mine:Faulty", download=False)
    with pytest.raises(ModelUnavailable, match=r"mine:Faulty failed \(out of memory\)"):
        encoder.query("port")
    with pytest.raises(ModelUnavailable, match="2 texts gave"):
        encoder.passages(["one", "two"])
    with pytest.raises(ModelUnavailable, match="score of nan"):
        load_reranker("mine:Faulty", download=False).score("port", "port")
