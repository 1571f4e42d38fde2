"""The store's encoder and reranker, loaded at first need."""

import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from clew.errors import ModelUnavailable
from clew.store.settings import OFF, Settings

if TYPE_CHECKING:
    from clew.models.specs import Encoder, Reranker
    from clew.recall.indexes import Encoded


EMBEDDING_BATCH = 16  # passages: a third of a second, which is how long stopping may take
Model = TypeVar("Model")
T = TypeVar("T")
logger = logging.getLogger("clew")


class Spare(Generic[Model]):
    """A model that Clew can do without."""

    def __init__(self, spec: str, load: Callable[[str, bool], Model], consequence: str) -> None:
        self._spec = spec
        self._load = load
        self._consequence = consequence
        self._model: Model | None = None
        self._told = self._downloaded = False
        self._lock = threading.Lock()

    def use(self, work: Callable[[Model], T], *, download: bool = False, quietly: bool = False) -> T | None:
        """The work's result, or None if the model is switched off, missing or failing."""
        if self._spec == OFF:
            return None
        try:
            with self._lock:
                # A download that failed is not tried again: with no network, each try takes seconds.
                download, self._downloaded = download and not self._downloaded, download or self._downloaded
                model = self._model = self._model or self._load(self._spec, download)
            return work(model)
        except ModelUnavailable as error:
            if not quietly and not self._told:
                self._told = True
                logger.warning("%s: %s", self._consequence, error)
            return None


class Models:
    def __init__(self, settings: Settings) -> None:
        self.encoder: Spare[Encoder] = Spare(settings.encoder, _encoder, "recall is by words alone")
        self.reranker: Spare[Reranker] = Spare(settings.reranker, _reranker, "recall is not reranked")

    def encode(self, text: str, *, quietly: bool) -> "Encoded | None":
        return self.encoder.use(lambda encoder: (encoder.name, encoder.query(text)), quietly=quietly)


def _encoder(spec: str, download: bool) -> "Encoder":
    from clew.models.specs import load_encoder

    return load_encoder(spec, download=download)


def _reranker(spec: str, download: bool) -> "Reranker":
    from clew.models.specs import load_reranker

    return load_reranker(spec, download=download)
