"""What every encoder's vectors are held to."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def unit_rows(vectors: ArrayLike, count: int) -> NDArray[np.float32]:
    """`count` vectors at length one. A vector of zeros stays so, and is near nothing."""
    rows = np.asarray(vectors, dtype=np.float32)
    if rows.ndim != 2 or len(rows) != count or not rows.size:
        raise ValueError(f"{count} texts gave vectors of shape {rows.shape}")
    if not np.isfinite(rows).all():
        raise ValueError("a vector holds something that is not a number")
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths, lengths, 1), dtype=np.float32)
