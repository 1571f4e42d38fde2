"""xbench, whose cells are encrypted to keep them out of training data. Its authors ask that none be published."""

from base64 import b64decode
from collections.abc import Iterator
from itertools import cycle
from operator import xor
from pathlib import Path

from clew.errors import ClewError
from clew.trace.store import Store
from clew.workshop.readers.files import csv_records
from clew.workshop.spec import Spec
from clew.workshop.task import Task

_COLUMNS = "id", "prompt", "answer", "canary"


def read(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    for place, row in csv_records(path):
        if missing := [name for name in _COLUMNS if name not in row]:
            raise ClewError(f"{place}: it has no {missing[0]}; give xbench's file as it was published")
        try:
            prompt, answer = (_decrypted(row[name], row["canary"]) for name in ("prompt", "answer"))
        except ValueError:  # it holds the bytes, so it is not passed on
            raise ClewError(f"{place}: its canary does not decrypt it; give the file as it was published") from None
        yield Task(row["id"], prompt, kind=row.get("type", ""), answers=[answer])


def _decrypted(cell: str, canary: str) -> str:
    return bytes(map(xor, b64decode(cell, validate=True), cycle(canary.encode()))).decode()
