"""The field by which a later import knows an entry's source, and whether either has changed."""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from clew.library.document import Document
from clew.library.entry import version_of

FIELD = "clew_import"
# What tidy and a move write is no edit.
_UPKEEP = {FIELD, "id", "maturity", "importance", "archived", "files", "sources", "created", "updated"}


class Seal(NamedTuple):
    """Three digests."""

    location: str  # of the source on its machine, which tells two of one name apart without saying where they are
    source: str
    entry: str  # as the import left it


def seal_of(document: Document) -> Seal | None:
    words = str(document.fields()[0].get(FIELD)).split()
    return Seal(*words) if len(words) == len(Seal._fields) else None


def sealed(document: Document, location: str, source: str) -> Document:
    return document.with_fields({FIELD: " ".join(Seal(location, source, content_of(document)))})


def content_of(document: Document) -> str:
    fields = {name: value for name, value in document.fields()[0].items() if name not in _UPKEEP}
    return version_of(msgspec.json.encode([fields, document.body.strip()]))


def location_of(file: Path, project: Path) -> str:
    """The same in every clone, for a file of the project."""
    return version_of(os.fsencode((file.relative_to(project) if file.is_relative_to(project) else file).as_posix()))
