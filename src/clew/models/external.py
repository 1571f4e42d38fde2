"""Models that Clew does not run itself: a user's own object, and an OpenAI-compatible embeddings endpoint."""

import pkgutil
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from clew.errors import ModelUnavailable, fix_for
from clew.hosts import is_this_machine
from clew.models.encoders import Encoder, Reranker, fit_for_a_model, or_unavailable, usual_prefixes
from clew.store.settings import api_key

KEY = "CLEW_EMBEDDINGS_KEY"
BATCH = 32  # texts a request; the lowest limit among the common servers
PASSAGES_SECONDS = 120  # a server on a CPU is slow over a full batch
QUERY_SECONDS = 15  # someone is waiting, but the server may have to load its model
CONNECT_SECONDS = 3
_FIX_CUSTOM = "fix it or choose another model"


def custom_encoder(spec: str) -> Encoder:
    model, turn = _resolve(spec, "passages", "query"), threading.Lock()  # it may not be safe for threads

    def embed(texts: Sequence[str], are_queries: bool) -> object:
        with turn:
            return list(map(model.query, texts)) if are_queries else model.passages(texts)

    return Encoder(str(getattr(model, "name", None) or spec), embed, (f"{spec} failed", _FIX_CUSTOM))


def custom_reranker(spec: str) -> Reranker:
    model, turn = _resolve(spec, "score"), threading.Lock()

    def score(query: str, text: str) -> object:
        with turn:
            return model.score(query, text)

    return Reranker(score, (f"{spec} failed", _FIX_CUSTOM))


def endpoint_encoder(spec: str) -> Encoder:
    import httpx2

    address, _, model = spec.partition("#")
    url = httpx2.URL(address)
    url = url.copy_with(path=url.path.rstrip("/").removesuffix("/embeddings") + "/embeddings")
    shown = url.copy_with(userinfo=b"", query=None)  # either may hold a secret
    if not model:
        raise ModelUnavailable(f"{shown} names no model; write it as URL#model")
    key, (query_prefix, passage_prefix) = api_key(KEY), usual_prefixes(model)
    direct = httpx2.HTTPTransport() if is_this_machine(url.host) else None  # a client that has one uses no proxy
    client = httpx2.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, transport=direct)

    def post(texts: list[str], seconds: float) -> list[object]:
        with or_unavailable(f"cannot reach {shown}", "start the server or check the URL"):
            timeout = httpx2.Timeout(seconds, connect=CONNECT_SECONDS)
            reply = client.post(url, json={"model": model, "input": texts}, timeout=timeout)
        if not reply.is_success:
            status = reply.status_code
            raise ModelUnavailable(f"{shown} answered {status} for {model}; {fix_for(status, KEY)}")
        return [item["embedding"] for item in sorted(reply.json()["data"], key=lambda item: item.get("index", 0))]

    def embed(texts: Sequence[str], are_queries: bool) -> list[object]:
        prefix, seconds = (query_prefix, QUERY_SECONDS) if are_queries else (passage_prefix, PASSAGES_SECONDS)
        sent = [fit_for_a_model(prefix + text) or " " for text in texts]  # servers refuse an empty text
        return [vector for start in range(0, len(sent), BATCH) for vector in post(sent[start : start + BATCH], seconds)]

    weakref.finalize(embed, client.close)
    trouble = f"{shown} did not answer with embeddings", "check that it is OpenAI-compatible"
    return Encoder(f"{shown}#{model}", embed, trouble)


def _resolve(spec: str, *methods: str) -> Any:
    """Return the object at `module:attribute`, or an instance if that is a class."""
    with or_unavailable(f"cannot load {spec}", "name an object or a class that Python can import"):
        found = pkgutil.resolve_name(spec)
        model = found() if isinstance(found, type) else found
    if missing := [method for method in methods if not callable(getattr(model, method, None))]:
        raise ModelUnavailable(f"{spec} is not the right kind of model; give it {'() and '.join(missing)}()")
    return model
