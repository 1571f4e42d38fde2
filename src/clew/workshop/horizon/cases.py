"""A case: a question, and the statements that are planted for it."""

import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from clew.decoding import toml_in
from clew.errors import ClewError
from clew.workshop.spec import SIZE_LIMIT

_EVIDENCE = re.compile("«([^«»\n]+)»")
Line = Annotated[str, Meta(pattern=r"^(user: |agent: |\$ .+\n)")]  # the last is a command and its output


class Case(Struct, frozen=True, forbid_unknown_fields=True):
    asked: str
    right: Annotated[list[str], Meta(min_length=1)]
    said: Annotated[list[Line], Meta(max_length=12)]  # in order, with the evidence between « and »
    wrong: list[str] = []

    def __post_init__(self) -> None:
        if not self.evidence:
            raise ValueError("no evidence stands between « and »")

    @property
    def evidence(self) -> list[str]:
        return [passage for line in self.said for passage in _EVIDENCE.findall(line)]

    @property
    def lines(self) -> list[str]:
        return [_EVIDENCE.sub(r"\1", line) for line in self.said]

    @property
    def distractors(self) -> list[str]:
        return [line for line in self.said if not _EVIDENCE.search(line)]


def read_cases(path: Path) -> dict[str, list[Case]]:
    """By kind. An error quotes nothing of the file, which may be held out."""
    try:
        if path.stat().st_size > SIZE_LIMIT:
            raise ValueError("a file of cases may have 1 MiB at most")
        return msgspec.convert(toml_in(path.read_bytes()), dict[str, list[Case]])
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ClewError(f"{path}: {error}; docs/long-horizon.md shows how a case is written") from None
