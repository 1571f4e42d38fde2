"""One encoder's vectors for numbered passages, in int8 files that are searched exhaustively."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clew.store.files.sqlite import warn_corrupt
from clew.store.index import Floats

ROWS_PER_THREAD = 200_000  # a scan is bound by memory's speed, and below this a thread costs more than it saves
BLOCK_ROWS = 1024  # read at a go: few enough to be scanned from the processor's cache
SCANNED_PER_SEEK = 48  # rows, in the time that it takes to read one by itself
LONGEST = 1.1  # every vector has length one, but for rounding; garbage is about twice as long
CHECKED = 64  # of the nearest, which is where garbage does harm
NO_CODE = -128  # codes lie within ±127, so this one is garbage
SAMPLED = 65_536  # of the last codes, that `damage` reads; the whole file may be hundreds of megabytes
Codes = NDArray[np.int8]


class Vectors:
    """Two files that are written in place, in any order: the codes, and a scale that is 0 for a row with none.

    Their name ends in the vectors' width. They are read and not mapped, since a mapped file that is cut short ends
    the process.
    """

    def __init__(self, scales: Path) -> None:
        self._scales, self._codes = scales, scales.with_suffix(".codes")
        self._width = int(scales.stem.rpartition("-")[2])

    def scales(self, rows: int) -> Floats:
        scales = np.zeros(rows, np.float32)
        if self._are_whole():
            stored = np.fromfile(self._scales, np.float32, rows)
            if (stored >= 0).all():
                scales[: len(stored)] = stored
            else:
                self._discard("a scale is no size")
        return scales

    def put(self, rows: Sequence[int], vectors: Floats) -> None:
        scales = (np.maximum(np.abs(vectors).max(axis=1), 1e-9) / 127).astype(np.float32)
        self._write(rows, np.rint(vectors / scales[:, None]).astype(np.int8), scales)

    def erase(self, rows: Sequence[int]) -> None:
        self._write(rows, np.zeros((len(rows), self._width), np.int8), np.zeros(len(rows), np.float32))

    def copy(self, rows: Sequence[int], targets: Sequence[int]) -> None:
        self._write(targets, *self._read(rows))

    def truncate(self, rows: int) -> None:
        for path, size in ((self._scales, 4 * rows), (self._codes, self._width * rows)):
            if path.exists() and path.stat().st_size > size:
                os.truncate(path, size)

    def cosines(self, query: Floats, rows: Sequence[int]) -> dict[int, float]:
        """Return the cosine of each of these rows that has a vector."""
        codes, scales = self._read(rows)
        cosines = (codes @ query * scales).tolist()
        return {row: cosine for row, cosine, scale in zip(rows, cosines, scales, strict=True) if scale}

    def nearest(self, query: Floats, scales: Floats, count: int) -> list[tuple[int, float]]:
        """Return the nearest of the rows whose scale is not 0, best first, each with its cosine's standard score."""
        if not (held := np.count_nonzero(scales)):
            return []
        code = np.rint(query * (127 / max(np.abs(query).max(), 1e-9))).astype(np.int8)
        chosen = None if held == len(scales) else np.flatnonzero(scales)  # None spares copying a million rows
        if chosen is None:
            cosines = self._scan(len(scales), code) * scales
        elif held * SCANNED_PER_SEEK < chosen[-1]:
            cosines = _products(self._read(chosen.tolist())[0], code) * scales[chosen]
        else:
            cosines = self._scan(int(chosen[-1]) + 1, code)[chosen] * scales[chosen]
        best, scores = _best(cosines, count)
        found = (best if chosen is None else chosen[best]).tolist()
        codes, sizes = self._read(found[:CHECKED])
        if (np.linalg.norm(codes, axis=1) * sizes > LONGEST).any():
            self._discard("it is garbled")
            return []
        return list(zip(found, scores.tolist(), strict=True))

    def _read(self, rows: Sequence[int]) -> tuple[Codes, Floats]:
        """Return the codes and scales of these rows, with zeros for those that the files do not reach."""
        codes, scales = np.zeros((len(rows), self._width), np.int8), np.zeros((len(rows), 1), np.float32)
        files: dict[Path, NDArray[Any]] = {self._codes: codes, self._scales: scales} if self._are_whole() else {}
        for path, values in files.items():
            with path.open("rb", buffering=0) as file:
                for row, value in zip(rows, values, strict=True):
                    file.seek(row * value.nbytes)
                    file.readinto(value.data)
        return codes, scales.ravel()

    def _write(self, rows: Sequence[int], codes: Codes, scales: Floats) -> None:
        self._are_whole()  # or a gap would be filled with zeros, and pass for vectors
        for path, values in ((self._codes, codes), (self._scales, scales)):  # the scale last: it marks the row as done
            path.touch()
            with path.open("r+b") as file:
                for row, value in zip(rows, values, strict=True):
                    file.seek(row * value.nbytes)
                    file.write(value.tobytes())

    def _are_whole(self) -> bool:
        """Return whether there are scales, and each has its codes. Files that are cut short are removed."""
        try:
            if self._scales.stat().st_size // 4 * self._width <= self._codes.stat().st_size:
                return True
            self._discard("it is cut short")
        except FileNotFoundError:
            self._scales.unlink(missing_ok=True)
        return False

    def _discard(self, reason: str) -> None:
        warn_corrupt(self._codes, reason)
        self._scales.unlink(missing_ok=True)
        self._codes.unlink(missing_ok=True)

    def _scan(self, rows: int, code: Codes) -> Floats:
        """Return the code's product with each of the first rows."""
        products, width = np.zeros(rows, np.float32), self._width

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


def damage(scales: Path) -> str:
    """Return what is wrong with a file of scales and its codes."""
    codes = scales.with_suffix(".codes")
    if (size := codes.stat().st_size if codes.exists() else 0) < scales.stat().st_size:
        return "the vectors that it counts are missing"
    last = np.fromfile(codes, np.int8, offset=max(size - SAMPLED, 0))
    return "its vectors are garbled" if NO_CODE in last or not (np.fromfile(scales, np.float32) >= 0).all() else ""


def _best(cosines: Floats, count: int) -> tuple[NDArray[np.intp], Floats]:
    """Return the places of the largest, in order, and their standard scores."""
    mean = float(cosines.mean(dtype=np.float64))
    spread = math.sqrt(max(np.einsum("i,i", cosines, cosines, dtype=np.float64) / len(cosines) - mean**2, 0))
    best = np.flatnonzero(cosines > mean + 2 * spread)  # nearly always enough, and far quicker to sort
    best = best if len(best) >= count else np.arange(len(cosines))
    best = best[np.argpartition(cosines[best], -count)[-count:]] if len(best) > count else best
    best = best[np.argsort(-cosines[best])]
    return best, (cosines[best] - mean) / spread if spread > 1e-6 else np.ones(len(best), np.float32)


def _products(matrix: Codes, code: Codes) -> Floats:
    try:
        import simsimd  # not its successor, numkong, which is as quick here and weighs 46 MB more
    except ImportError:  # it has no wheels beyond Python 3.14; this gives the same, in three times as long
        return np.asarray(np.einsum("ij,j->i", matrix, code, dtype=np.int32), np.float32)
    return np.asarray(simsimd.cdist(matrix, code[None], metric="dot", out_dtype="float32")).ravel()
