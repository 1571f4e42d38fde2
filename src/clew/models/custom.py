"""A user's own encoder or reranker, held to the promises that the built-in ones keep."""

import math
import pkgutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clew.errors import ModelUnavailable
from clew.models.unavailable import or_unavailable
from clew.models.vectors import unit_rows


class Custom:
    """The object at `module:attribute`, or an instance if that is a class."""

    def __init__(self, spec: str, *methods: str) -> None:
        with or_unavailable(f"cannot load {spec}", "name an object or a class that Python can import"):
            found = pkgutil.resolve_name(spec)
            self._model = found() if isinstance(found, type) else found
        if missing := [method for method in methods if not callable(getattr(self._model, method, None))]:
            raise ModelUnavailable(f"{spec} is not the right kind of model; give it {'() and '.join(missing)}()")
        self.name = str(getattr(self._model, "name", None) or spec)
        self._spec = spec
        self._turn = threading.Lock()  # it may not have been written with threads in mind

    @contextmanager
    def _borrowed(self) -> Iterator[Any]:
        with self._turn, or_unavailable(f"{self._spec} failed", "mend it or choose another model"):
            yield self._model


class CustomEncoder(Custom):
    def __init__(self, spec: str) -> None:
        super().__init__(spec, "passages", "query")

    def passages(self, texts: Sequence[str]) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, 0), np.float32)
        with self._borrowed() as model:
            return unit_rows(model.passages(texts), len(texts))

    def query(self, text: str) -> NDArray[np.float32]:
        with self._borrowed() as model:
            return unit_rows([model.query(text)], 1).ravel()


class CustomReranker(Custom):
    def __init__(self, spec: str) -> None:
        super().__init__(spec, "score")

    def score(self, query: str, text: str) -> float:
        with self._borrowed() as model:
            if not math.isfinite(score := float(model.score(query, text))):
                raise ValueError(f"it gave a score of {score}")
            return score
