"""One encoder's vectors, in int8 files that are searched exhaustively."""

import math
import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clew.store.files.sqlite import warn_corrupt
from clew.store.history import digest

Floats = NDArray[np.float32]
ROWS_PER_THREAD = 200_000  # a scan is bound by memory's speed, and below this a thread costs more than it saves
BLOCK_ROWS = 1024  # read at a go: few enough to be scanned from the processor's cache
SCANNED_PER_SEEK = 48  # rows, in the time that it takes to read one by itself
LONGEST = 1.1  # every vector has length one, but for rounding; garbage is about twice as long
CHECKED = 64  # of the nearest, which is where garbage does harm


class Vectors:
    """Two files that are written in place, in any order: the codes, and a scale that is 0 for a row with none.

    They are read and not mapped, since a mapped file that is cut short ends the process.
    """

    def __init__(self, folder: Path, encoder: str) -> None:
        self._codes = folder / f"{digest(encoder)}.codes"
        self._scales = folder / f"{digest(encoder)}.scales"

    def scales(self, rows: int) -> Floats:
        scales = np.zeros(rows, np.float32)
        if self._scales.exists():
            stored = np.fromfile(self._scales, np.float32, rows)
            if not (stored >= 0).all():
                self._discard("a scale is no size")
            elif stored.any() and self._are_sound():
                scales[: len(stored)] = stored
        return scales

    def put(self, rows: Sequence[int], vectors: Floats) -> None:
        scales = (np.maximum(np.abs(vectors).max(axis=1), 1e-9) / 127).astype(np.float32)
        self._write(rows, np.rint(vectors / scales[:, None]).astype(np.int8), scales)

    def erase(self, rows: Sequence[int], width: int) -> None:
        self._write(rows, np.zeros((len(rows), width), np.int8), np.zeros(len(rows), np.float32))

    def cosines(self, query: Floats, scales: Floats, rows: Sequence[int]) -> dict[int, float]:
        """Of those rows that have a vector."""
        rows = [row for row in rows if row < len(scales) and scales[row]]
        if not rows or not self._are_sound(len(query)):
            return {}
        cosines = self._read(rows, len(query)) @ query * scales[rows]
        return dict(zip(rows, cosines.tolist(), strict=True))

    def nearest(self, query: Floats, scales: Floats, rows: Sequence[int] | None, count: int) -> list[tuple[int, float]]:
        """The nearest of `rows` (or of all) that have a scale, best first, each with its cosine's standard score."""
        chosen: NDArray[np.intp] | None = None  # None stands for every row, which spares copying a million of them
        if rows is not None or not scales.all():
            chosen = np.flatnonzero(scales) if rows is None else np.array([r for r in rows if r < len(scales)], np.intp)
            chosen = chosen[scales[chosen] > 0]
        if not len(scales if chosen is None else chosen) or not self._are_sound(len(query)):
            return []
        code = np.rint(query * (127 / max(np.abs(query).max(), 1e-9))).astype(np.int8)
        if chosen is None:
            cosines = self._scan(len(scales), code) * scales
        elif len(chosen) * SCANNED_PER_SEEK < (end := int(chosen.max()) + 1):
            cosines = _products(self._read(chosen.tolist(), len(code)), code) * scales[chosen]
        else:
            cosines = self._scan(end, code)[chosen] * scales[chosen]
        mean = float(cosines.mean(dtype=np.float64))
        spread = math.sqrt(max(np.einsum("i,i", cosines, cosines, dtype=np.float64) / len(cosines) - mean**2, 0))
        best = np.flatnonzero(cosines > mean + 2 * spread)  # nearly always enough, and far quicker to sort
        best = best if len(best) >= count else np.arange(len(cosines))
        best = best[np.argpartition(cosines[best], -count)[-count:]] if len(best) > count else best
        best = best[np.argsort(-cosines[best])]
        scores = (cosines[best] - mean) / spread if spread > 1e-6 else np.ones(len(best))
        found = best if chosen is None else chosen[best]
        checked = found[:CHECKED].tolist()
        if (np.linalg.norm(self._read(checked, len(code)), axis=1) * scales[checked] > LONGEST).any():
            self._discard("it is garbled")
            return []
        return list(zip(found.tolist(), scores.tolist(), strict=True))

    def _write(self, rows: Sequence[int], codes: NDArray[np.int8], scales: Floats) -> None:
        if self._scales.exists():
            self._are_sound(codes.shape[1])  # or the gap would be filled with zeros, and pass for vectors
        for path, values in ((self._codes, codes), (self._scales, scales)):  # the scale last: it marks the row as done
            path.touch()
            with path.open("r+b") as file:
                for row, value in zip(rows, values, strict=True):
                    file.seek(row * value.nbytes)
                    file.write(value.tobytes())

    def _are_sound(self, width: int = 1) -> bool:
        """Whether every scale has its codes. If not, they are all removed."""
        try:
            rows, size = self._scales.stat().st_size // 4, self._codes.stat().st_size
        except FileNotFoundError:
            self._scales.unlink(missing_ok=True)
            return False
        if size < rows * width:
            self._discard("it is cut short")
        return size >= rows * width

    def _discard(self, reason: str) -> None:
        warn_corrupt(self._codes, reason)
        self._scales.unlink(missing_ok=True)
        self._codes.unlink(missing_ok=True)

    def _read(self, rows: Sequence[int], width: int) -> NDArray[np.int8]:
        """The codes of these rows. What the file has lost meanwhile is zeros, until the next search notices."""
        matrix = np.zeros((len(rows), width), np.int8)
        with self._codes.open("rb", buffering=0) as file:
            for row, codes in zip(rows, matrix, strict=True):
                file.seek(row * width)
                file.readinto(codes.data)
        return matrix

    def _scan(self, rows: int, code: NDArray[np.int8]) -> Floats:
        """The code's product with each of the first rows."""
        products, width = np.zeros(rows, np.float32), len(code)

        def scan(start: int, end: int) -> None:
            block = np.empty((BLOCK_ROWS, width), np.int8)
            with self._codes.open("rb", buffering=0) as file:
                file.seek(start * width)
                while start < end and (count := (file.readinto(block[: end - start].data) or 0) // width):
                    products[start : start + count] = _products(block[:count], code)
                    start += count

        threads = min(rows // ROWS_PER_THREAD, os.cpu_count() or 1)
        if threads < 2:
            scan(0, rows)
        else:
            bounds = [rows * part // threads for part in range(threads + 1)]
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(scan, bounds, bounds[1:]))
        return products


def copy_vectors(source: Path, target: Path, rows: int, gone: Collection[int]) -> None:
    """Copy a file of scales and its codes, less some of the table's rows, with no encoder at hand to tell the width."""
    scales = np.fromfile(source, np.float32)
    if not scales.any():
        return
    codes = np.fromfile(source.with_suffix(".codes"), np.int8)
    last = np.flatnonzero(scales)[-CHECKED:]

    def misfit(matrix: NDArray[np.int8]) -> float:
        return float(np.abs(np.linalg.norm(matrix[last], axis=1) * scales[last] - 1).max())

    # After a crash there are more codes than scales. The true shape is the one whose vectors have length one.
    shapes = [codes.reshape(count, -1) for count in range(len(scales), rows + 1) if len(codes) % count == 0]
    if shapes and len(codes):
        kept = np.setdiff1d(np.arange(len(scales)), list(gone))
        min(shapes, key=misfit)[kept].tofile(target.with_suffix(".codes"))
        scales[kept].tofile(target)


def _products(matrix: NDArray[np.int8], code: NDArray[np.int8]) -> Floats:
    try:
        import simsimd  # not its successor, numkong, which is as quick here and weighs 46 MB more
    except ImportError:  # it has no wheels beyond Python 3.14; this gives the same, in three times as long
        return np.asarray(np.einsum("ij,j->i", matrix, code, dtype=np.int32), np.float32)
    return np.asarray(simsimd.cdist(matrix, code[None], metric="dot", out_dtype="float32")).ravel()
