"""Encoders and rerankers, loaded at first need. Without them, recall goes on and says so once.

A spec is a hub name, a folder, `URL#model` for an embeddings endpoint, or `module:attribute`.
"""

import logging
import math
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from clew.errors import ModelUnavailable
from clew.store.index import Floats
from clew.store.settings import OFF, Settings
from clew.words import encodable, squeeze

URL = re.compile(r"https?://", re.IGNORECASE)
DOTTED_PATH = re.compile(r"[\w.]+:[\w.]+")
LONGEST_CAUSE = 200  # characters; a library's message can quote a whole page
LONGEST_TEXT = 4000  # characters; ample for the tokens that are read, and a megabyte is not tokenised in vain
Model = TypeVar("Model")
T = TypeVar("T")
logger = logging.getLogger("clew")


class Encoded(NamedTuple):
    encoder: str
    vector: Floats


@dataclass(frozen=True)
class Encoder:
    """Whatever makes the vectors, they come out with length one, and a failure as ModelUnavailable."""

    name: str  # vectors can be compared only if they were made under the same name
    embed: Callable[[Sequence[str], bool], Any]  # given texts, and whether they are queries
    trouble: tuple[str, str]  # what to say if it fails, and the fix

    def passages(self, texts: Sequence[str]) -> Floats:
        return self._vectors(texts, False)

    def query(self, text: str) -> Floats:
        return self._vectors([text], True).ravel()

    def _vectors(self, texts: Sequence[str], are_queries: bool) -> Floats:
        import numpy as np

        if not texts:
            return np.empty((0, 0), np.float32)
        with or_unavailable(*self.trouble):
            rows = np.asarray(self.embed(texts, are_queries), np.float32)
            if rows.ndim != 2 or len(rows) != len(texts) or not rows.size:
                raise ValueError(f"{len(texts)} texts gave vectors of shape {rows.shape}")
            if not np.isfinite(rows).all():
                raise ValueError("a vector holds something that is not a number")
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return np.asarray(rows / np.where(lengths, lengths, 1), np.float32)  # zeros stay so, and are near nothing


@dataclass(frozen=True)
class Reranker:
    logit: Callable[[str, str], Any]
    trouble: tuple[str, str]

    def score(self, query: str, text: str) -> float:
        """Return the logit that the text answers the query."""
        with or_unavailable(*self.trouble):
            if not math.isfinite(score := float(self.logit(query, text))):
                raise ValueError(f"it gave a score of {score}")
            return score


def load_encoder(spec: str, *, download: bool) -> Encoder:
    """Return the encoder that a spec names. The hub is asked only if `download` is set and the model is not here."""
    from clew.models import bert, external

    with or_unavailable("cannot load the encoder", "check its setting and Clew's install"):
        if URL.match(spec):
            return external.endpoint_encoder(spec)
        return external.custom_encoder(spec) if DOTTED_PATH.fullmatch(spec) else bert.Bert(spec, download).encoder()


def load_reranker(spec: str, *, download: bool) -> Reranker:
    from clew.models import bert, external

    if URL.match(spec):
        raise ModelUnavailable("an endpoint cannot be the reranker; use a hub name, a folder or module:attribute")
    with or_unavailable("cannot load the reranker", "check its setting and Clew's install"):
        return external.custom_reranker(spec) if DOTTED_PATH.fullmatch(spec) else bert.Bert(spec, download).reranker()


class OptionalModel(Generic[Model]):
    def __init__(self, spec: str, load: Callable[..., Model], consequence: str) -> None:
        self._spec, self._load, self._consequence = spec, load, consequence
        self._model: Model | None = None
        self._warned = self._downloaded = False
        self._lock = threading.Lock()

    def use(self, work: Callable[[Model], T], *, download: bool = False, quietly: bool = False) -> T | None:
        """Return the work's result, or None if the model is switched off, missing or failing."""
        if self._spec == OFF:
            return None
        try:
            with self._lock:
                # A download that failed is not tried again: with no network, each try takes seconds.
                download, self._downloaded = download and not self._downloaded, download or self._downloaded
                model = self._model = self._model or self._load(self._spec, download=download)
            return work(model)
        except ModelUnavailable as error:
            if not quietly and not self._warned:
                self._warned = True
                logger.warning("%s: %s", self._consequence, error)
            return None


class Models:
    """A store's encoder and reranker."""

    def __init__(self, settings: Settings) -> None:
        self.encoder = OptionalModel(settings.encoder, load_encoder, "recall is by words alone")
        self.reranker = OptionalModel(settings.reranker, load_reranker, "recall is not reranked")

    def encode(self, text: str, *, quietly: bool) -> Encoded | None:
        return self.encoder.use(lambda encoder: Encoded(encoder.name, encoder.query(text)), quietly=quietly)


@contextmanager
def or_unavailable(problem: str, fix: str) -> Iterator[None]:
    """Report any failure inside as one line: the problem, its cause and the fix."""
    try:
        yield
    except ModelUnavailable:
        raise
    except Exception as error:
        cause = squeeze(str(error))[:LONGEST_CAUSE] or type(error).__name__
        raise ModelUnavailable(f"{problem} ({cause}); {fix}") from error


def usual_prefixes(model: str) -> tuple[str, str]:
    """Return what goes before a query and before a passage. The e5 models need that, and say so only in prose."""
    is_e5 = re.search(r"(?<![a-z0-9])e5[-_](small|base|large)(?!.*instruct)", model, re.IGNORECASE)
    return ("query: ", "passage: ") if is_e5 else ("", "")


def fit_for_a_model(text: str) -> str:
    return encodable(text[:LONGEST_TEXT])
