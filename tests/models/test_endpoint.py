import json

import numpy as np
import pytest

from clew.errors import ModelUnavailable
from clew.models.encoders import load_encoder, load_reranker


@pytest.fixture
def requests():
    return []


@pytest.fixture
def url(serve, requests):
    """An endpoint whose vectors tell a text's length, and which answers out of order."""

    def answer(request):
        requests.append(request)
        texts = json.loads(request.body)["input"]
        return 200, {"data": [{"index": n, "embedding": [len(text), 1]} for n, text in enumerate(texts)][::-1]}, {}

    return serve(answer)


def test_vectors_come_back_in_order_at_length_one(url, requests):
    encoder = load_encoder(f"{url}/v1#small", download=False)
    assert not requests
    vectors = encoder.passages(["x" * length for length in range(1, 71)])
    assert vectors.dtype == np.float32
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert vectors[:, 0] / vectors[:, 1] == pytest.approx(range(1, 71))
    assert [len(json.loads(request.body)["input"]) for request in requests] == [32, 32, 6]
    assert (encoder.query("xxx") == vectors[2]).all()


@pytest.mark.parametrize("path", ["/v1", "/v1/", "/v1/embeddings"])
def test_the_request_carries_the_model_its_prefix_and_the_key(url, requests, monkeypatch, path):
    monkeypatch.setenv("CLEW_EMBEDDINGS_KEY", "sesame\n")
    encoder = load_encoder(f"{url}{path}#multilingual-e5-large:q8", download=False)
    encoder.query("port")
    (request,) = requests
    assert (request.path, request.headers["Authorization"]) == ("/v1/embeddings", "Bearer sesame")
    assert json.loads(request.body) == {"model": "multilingual-e5-large:q8", "input": ["query: port"]}
    assert encoder.name == f"{url}/v1/embeddings#multilingual-e5-large:q8"


def test_texts_that_a_server_would_refuse_are_mended(url, requests):
    encoder = load_encoder(f"{url}#small", download=False)
    assert len(encoder.passages([])) == 0
    encoder.passages(["", "\ud83d", "x" * 10**6])
    assert json.loads(requests[0].body)["input"] == [" ", "?", "x" * 4000]


@pytest.mark.parametrize(
    ("status", "body", "mend"),
    [
        (401, {}, "CLEW_EMBEDDINGS_KEY"),
        (404, {}, "the model's name"),
        (500, {}, "the server's log"),
        (200, b"<html>\n</html>", "OpenAI-compatible"),
        (200, {"data": []}, "OpenAI-compatible"),
        (200, {"data": [{"embedding": [None, 1]}]}, "OpenAI-compatible"),
    ],
)
def test_a_bad_answer_gets_one_line_with_the_mend(serve, status, body, mend):
    encoder = load_encoder(serve(lambda _: (status, body, {})) + "#small", download=False)
    with pytest.raises(ModelUnavailable, match=rf"\A.*{mend}\Z"):
        encoder.query("port")


def test_an_endpoint_that_is_down_is_named_without_its_secrets(dead_url):
    encoder = load_encoder(dead_url.replace("//", "//me:sesame@") + "/v1?key=sesame#small", download=False)
    with pytest.raises(ModelUnavailable, match=f"cannot reach {dead_url}") as raised:
        encoder.passages(["port"])
    assert "sesame" not in f"{raised.value} {encoder.name}"


def test_an_endpoint_needs_a_model_and_cannot_rerank(url):
    with pytest.raises(ModelUnavailable, match="URL#model"):
        load_encoder(url, download=False)
    with pytest.raises(ModelUnavailable, match="cannot be the reranker"):
        load_reranker(f"{url}#small", download=False)
