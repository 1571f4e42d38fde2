"""An encoder behind an OpenAI-compatible embeddings endpoint."""

import weakref
from collections.abc import Sequence

import httpx2
import numpy as np
from numpy.typing import NDArray

from clew.errors import ModelUnavailable, mend_for
from clew.hosts import is_this_machine
from clew.models.adapters import fit_for_a_model, or_unavailable, unit_rows, usual_prefixes
from clew.store.settings import api_key

KEY = "CLEW_EMBEDDINGS_KEY"
BATCH = 32  # texts a request; the lowest limit among the common servers
PASSAGES_TIMEOUT = httpx2.Timeout(120, connect=3)  # seconds; a server on a CPU is slow over a full batch
QUERY_TIMEOUT = httpx2.Timeout(15, connect=3)  # someone is waiting, but the server may have to load its model


class EndpointEncoder:
    def __init__(self, spec: str) -> None:
        address, _, self._model = spec.partition("#")
        url = httpx2.URL(address)
        self._url = url.copy_with(path=url.path.rstrip("/").removesuffix("/embeddings") + "/embeddings")
        self._shown = self._url.copy_with(userinfo=b"", query=None)  # either may hold a secret
        if not self._model:
            raise ModelUnavailable(f"{self._shown} names no model; write it as URL#model")
        key = api_key(KEY)
        self.name = f"{self._shown}#{self._model}"
        self._prefixes = usual_prefixes(self._model)
        direct = httpx2.HTTPTransport() if is_this_machine(url.host) else None  # a client that has one uses no proxy
        self._client = httpx2.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, transport=direct)
        weakref.finalize(self, self._client.close)

    def passages(self, texts: Sequence[str]) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, 0), np.float32)
        return self._embed([self._prefixes.passage + text for text in texts], PASSAGES_TIMEOUT)

    def query(self, text: str) -> NDArray[np.float32]:
        return self._embed([self._prefixes.query + text], QUERY_TIMEOUT).ravel()

    def _embed(self, texts: list[str], timeout: httpx2.Timeout) -> NDArray[np.float32]:
        texts = [fit_for_a_model(text) or " " for text in texts]  # servers refuse an empty text
        vectors: list[list[float]] = []
        with or_unavailable(f"{self._shown} did not answer with embeddings", "check that it is OpenAI-compatible"):
            for start in range(0, len(texts), BATCH):
                items = self._post(texts[start : start + BATCH], timeout).json()["data"]
                vectors += (item["embedding"] for item in sorted(items, key=lambda item: item.get("index", 0)))
            return unit_rows(vectors, len(texts))

    def _post(self, texts: list[str], timeout: httpx2.Timeout) -> httpx2.Response:
        with or_unavailable(f"cannot reach {self._shown}", "start the server or check the URL"):
            reply = self._client.post(self._url, json={"model": self._model, "input": texts}, timeout=timeout)
        if not reply.is_success:
            mend = mend_for(reply.status_code, KEY)
            raise ModelUnavailable(f"{self._shown} answered {reply.status_code} for {self._model}; {mend}")
        return reply
