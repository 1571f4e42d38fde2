"""What every encoder and reranker is held to."""

import math
import pkgutil
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clew.errors import ModelUnavailable
from clew.words import encodable, squeeze

LONGEST_CAUSE = 200  # characters; a library's message can quote a whole page


@contextmanager
def or_unavailable(problem: str, mend: str) -> Iterator[None]:
    """Report any failure inside as one line: the problem, its cause and the mend."""
    try:
        yield
    except ModelUnavailable:
        raise
    except Exception as error:
        cause = squeeze(str(error))[:LONGEST_CAUSE] or type(error).__name__
        raise ModelUnavailable(f"{problem} ({cause}); {mend}") from error


def unit_rows(vectors: ArrayLike, count: int) -> NDArray[np.float32]:
    """`count` vectors at length one. A vector of zeros stays so, and is near nothing."""
    rows = np.asarray(vectors, dtype=np.float32)
    if rows.ndim != 2 or len(rows) != count or not rows.size:
        raise ValueError(f"{count} texts gave vectors of shape {rows.shape}")
    if not np.isfinite(rows).all():
        raise ValueError("a vector holds something that is not a number")
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths, lengths, 1), dtype=np.float32)


LONGEST_TEXT = 4000  # characters; ample for the tokens that are read, and a megabyte is not tokenised in vain


class Prefixes(NamedTuple):
    query: str = ""
    passage: str = ""


def usual_prefixes(model: str) -> Prefixes:
    """The e5 models were trained with prefixes, and say so only in prose."""
    is_e5 = re.search(r"(?<![a-z0-9])e5[-_](small|base|large)(?!.*instruct)", model, re.IGNORECASE)
    return Prefixes("query: ", "passage: ") if is_e5 else Prefixes()


def fit_for_a_model(text: str) -> str:
    """Bounded, and without the lone surrogates that JSON allows and UTF-8 does not."""
    return encodable(text[:LONGEST_TEXT])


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
