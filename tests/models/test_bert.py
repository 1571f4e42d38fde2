import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models.tiny_bert import Reference, write_bert

from clew.errors import ModelUnavailable
from clew.models.encoders import load_encoder, load_reranker

TEXTS = ["the port is open", "the cat sat down", "down sat the cat", "cat", ""]
POOLING = "1_Pooling/config.json"


def near(vector):
    return pytest.approx(vector, abs=0.02)  # what int8 costs a model this small


@pytest.fixture
def encoder(tmp_path):
    return load_encoder(write_bert(tmp_path / "tiny"), download=False)


@pytest.mark.parametrize(
    ("files", "pool"),
    [
        ({}, lambda states: states.mean(0)),
        ({POOLING: {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}}, lambda states: states[0]),
        ({POOLING: {"pooling_mode_max_tokens": True}}, lambda states: states.max(0)),
        ({POOLING: {"pooling_mode": "cls"}}, lambda states: states[0]),
    ],
)
def test_vectors_match_the_reference_under_each_pooling(tmp_path, files, pool):
    folder = write_bert(tmp_path / "tiny", files=files)
    vectors = load_encoder(folder, download=False).passages(TEXTS)
    assert vectors.dtype == np.float32
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert vectors == near(np.array([Reference(folder).vector(text, pool) for text in TEXTS]))


def test_half_precision_weights_are_read(tmp_path):
    folder = write_bert(tmp_path / "tiny", dtype=np.float16)
    assert load_encoder(folder, download=False).query("cat") == near(Reference(folder).vector("cat"))


def test_scores_match_the_reference(tmp_path):
    folder = write_bert(tmp_path / "tiny", reranker=True)
    reranker, pairs = load_reranker(folder, download=False), [(a, b) for a in TEXTS[:4] for b in TEXTS[:4]]
    expected = [Reference(folder).logit(*pair) for pair in pairs]
    assert [reranker.score(*pair) for pair in pairs] == pytest.approx(expected, abs=0.05)
    assert np.ptp(expected) > 0.25


@pytest.mark.parametrize(
    ("name", "prompts", "query", "passage"),
    [
        ("e5-small-v2", {}, "query : cat", "passage : cat"),
        ("tiny", {"query": "the ", "document": "open "}, "the cat", "open cat"),
        ("3fe5-base", {}, "cat", "cat"),
    ],
)
def test_a_model_gets_the_prefixes_it_was_trained_with(tmp_path, name, prompts, query, passage):
    folder = write_bert(tmp_path / name, files={"config_sentence_transformers.json": {"prompts": prompts}})
    encoder = load_encoder(folder, download=False)
    assert encoder.query("cat") == near(Reference(folder).vector(query))
    assert encoder.passages(["cat"])[0] == near(Reference(folder).vector(passage))


@pytest.mark.parametrize(("trained_on", "read"), [(512, 256), (16, 16)])
def test_a_long_text_is_cut_to_what_the_model_reads(tmp_path, trained_on, read):
    folder = write_bert(tmp_path / "tiny", files={"sentence_bert_config.json": {"max_seq_length": trained_on}})
    long, full, short = load_encoder(folder, download=False).passages(["cat " * n for n in (10**6, read - 2, read - 3)])
    assert (long == full).all()
    assert (long != short).any()


def test_a_long_text_does_not_push_the_query_out(tmp_path):
    reranker = load_reranker(write_bert(tmp_path / "tiny", reranker=True), download=False)
    assert reranker.score("port", "cat " * 900) == reranker.score("port", "cat " * 252)
    assert reranker.score("port", "cat " * 900) != reranker.score("open", "cat " * 900)


def test_a_vector_does_not_depend_on_its_batch_or_on_other_threads(encoder):
    together = encoder.passages(TEXTS * 40)
    with ThreadPoolExecutor(4) as threads:
        apart = np.concatenate(list(threads.map(lambda text: encoder.passages([text]), TEXTS * 40)))
    assert (together == apart).all()


def test_any_text_has_a_vector(encoder):
    assert np.linalg.norm(encoder.passages(["\ud83d", "\0", " \n", "端口 🤔"]), axis=1) == pytest.approx(1)
    assert len(encoder.passages([])) == 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "mpnet"}, "model_type is mpnet"),
        ({"hidden_act": "relu"}, "hidden_act is relu"),
        ({"num_hidden_layers": 3}, "no encoder.layer.2"),
        ({"reranker": True, "num_labels": 3}, "3 scores"),
        ({"files": {POOLING: {"pooling_mode_lasttoken": True}}}, "pools by lasttoken"),
        ({"files": {"modules.json": [{"type": "sentence_transformers.models.Dense"}]}}, "Dense module"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(tmp_path, settings, cause):
    with pytest.raises(ModelUnavailable, match=f"not supported .*{cause}"):
        load_encoder(write_bert(tmp_path / "tiny", **settings), download=False)


def test_an_encoder_and_a_reranker_cannot_stand_in_for_each_other(tmp_path):
    with pytest.raises(ModelUnavailable, match="is a reranker"):
        load_encoder(write_bert(tmp_path / "scores", reranker=True), download=False)
    with pytest.raises(ModelUnavailable, match="is an embedding model"):
        load_reranker(write_bert(tmp_path / "vectors"), download=False)


@pytest.mark.skipif(sys.platform == "win32", reason="it lets nobody cut a mapped file")
def test_a_loaded_model_outlives_the_cutting_short_of_its_files(tmp_path, python):
    load = f"load_encoder({write_bert(tmp_path / 'tiny')!r}, download=False)"
    cut = "[os.truncate(f'{at}/{name}', 0) for at, _, names in os.walk(os.environ['CLEW_MODELS']) for name in names]"
    said = python(f"one = {load}; old = one.query('cat'); {cut}; print((one.query('cat') == old).all()); {load}")
    assert said.startswith("True\ncannot run")
