"""The seams where text becomes vectors and scores, and the way from a spec to a model.

A spec is a hub name, a folder, `URL#model` for an embeddings endpoint, or `module:attribute`.
"""

import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from clew.errors import ModelUnavailable
from clew.models.adapters import CustomEncoder, CustomReranker, or_unavailable

URL = re.compile(r"https?://", re.IGNORECASE)
DOTTED_PATH = re.compile(r"[\w.]+:[\w.]+")


class Encoder(Protocol):
    name: str  # vectors can be compared only if they were made under the same name

    def passages(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row of length one for each text."""

    def query(self, text: str) -> NDArray[np.float32]:
        """A vector of length one, near the passages that answer the text."""


class Reranker(Protocol):
    def score(self, query: str, text: str) -> float:
        """The logit that the text answers the query."""


def load_encoder(spec: str, *, download: bool) -> Encoder:
    """The encoder that a spec names. The hub is asked only if `download` is set and the model is not here yet."""
    with or_unavailable("cannot load the encoder", "check its setting and Clew's install"):
        if URL.match(spec):
            from clew.models.endpoint import EndpointEncoder

            return EndpointEncoder(spec)
        if DOTTED_PATH.fullmatch(spec):
            return CustomEncoder(spec)
        from clew.models.bert import BertEncoder

        return BertEncoder(spec, download=download)


def load_reranker(spec: str, *, download: bool) -> Reranker:
    """The reranker that a spec names. The hub is asked only if `download` is set and the model is not here yet."""
    with or_unavailable("cannot load the reranker", "check its setting and Clew's install"):
        if URL.match(spec):
            raise ModelUnavailable("an endpoint cannot be the reranker; use a hub name, a folder or module:attribute")
        if DOTTED_PATH.fullmatch(spec):
            return CustomReranker(spec)
        from clew.models.bert import BertReranker

        return BertReranker(spec, download=download)
