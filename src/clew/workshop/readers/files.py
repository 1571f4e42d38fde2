"""Task files as people save them, read into records. Each comes with its place, for an error to name."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from clew.errors import ClewError
from clew.library.document import decode
from clew.workshop.spec import Spec

T = TypeVar("T")
Options = TypeVar("Options", bound=msgspec.Struct)
Row = dict[str, Any]

SIZE_LIMIT = 2**30  # bytes, unpacked; a file is held in memory several times over
TITLE_LINES = 20  # at most, above a table's column names
_DELIMITERS = ",;\t|"


def text_of(path: Path | None) -> str:
    if path is None:
        raise ClewError("this reader needs a file; set tasks.file, or tasks.search and tasks.held_out")
    if not path.is_file():
        raise ClewError(f"{path} is not a file; name the file that holds the tasks")
    too_large = ClewError(f"{path} has over 1 GiB; give a part of it")
    if path.stat().st_size > SIZE_LIMIT:
        raise too_large
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(SIZE_LIMIT + 1)
        except (OSError, EOFError, zlib.error):
            raise ClewError(f"{path} is a broken gzip file; fetch or pack it again") from None
        if len(data) > SIZE_LIMIT:
            raise too_large
    if data.startswith((b"PK\x03\x04", b"PAR1")):
        raise ClewError(f"{path} is a workbook, an archive or Parquet; save its tasks as CSV or JSON Lines")
    document = decode(data)
    if document.lossy:
        line = document.text.count("\n", 0, document.text.index("\ufffd")) + 1
        raise ClewError(f"{path}, line {line}: its encoding is not known; save the file as UTF-8")
    return document.text


def json_records(path: Path | None, kind: type[T]) -> Iterator[tuple[str, T]]:
    """One to a line, or the items of one array."""
    text = text_of(path)
    if text.lstrip().startswith("["):
        try:
            items = msgspec.json.decode(text, type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError):
            raise ClewError(f"{path}, line {_broken_line(text)}: it is not valid JSON; mend it there") from None
        for number, item in enumerate(items, 1):
            yield _decoded(f"{path}, item {number}", item, kind)
    else:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield _decoded(f"{path}, line {number}", line, kind)


def csv_records(path: Path | None, known: Collection[str] = ()) -> Iterator[tuple[str, Row]]:
    """The first row names the columns, unless it is a title above a `known` name. Empty cells are left out."""
    lines = io.StringIO(text_of(path).lstrip("\ufeff"), newline="").readlines()
    delimiter = ""
    if lines and lines[0].lower().startswith("sep=") and len(lines[0]) > 4:  # Excel's hint
        delimiter, lines[0] = lines[0][4], ""
    titles = _titles(lines, known)
    lines[:titles] = [""] * titles  # so that lines keep their numbers
    if not delimiter:
        unquoted = "".join(next(filter(str.strip, lines), "").split('"')[::2])
        delimiter = max(_DELIMITERS, key=unquoted.count)
    csv.field_size_limit(SIZE_LIMIT)
    rows, start = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True), 1
    header: list[str] = []
    try:
        for cells in rows:
            place, start = f"{path}, line {start}", rows.line_num + 1
            cells = [cell.strip() for cell in cells]
            if not any(cells):
                continue
            if not header:
                header, named = cells, list(filter(None, cells))
                if len(set(named)) < len(named):
                    raise ClewError(f"{place}: two columns have one name; the first row must name each")
            elif any(cells[len(header) :]):
                raise ClewError(f"{place}: it has more cells than columns; put quotes around a cell with {delimiter!r}")
            else:
                yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
    except csv.Error:
        raise ClewError(f'{path}, line {start}: a quote is not closed; write one inside a cell as ""') from None


def _titles(lines: Sequence[str], known: Collection[str]) -> int:
    """A title has fewer cells than the names below it. That tells it from names above a cell that looks like one."""
    widest = 0
    for number, line in enumerate(lines[:TITLE_LINES]):
        cells = list(filter(None, (cell.strip('" \r\n').casefold() for cell in re.split(f"[{_DELIMITERS}]", line))))
        if any(name.casefold() in cells for name in known):
            return number if len(cells) > widest else 0
        widest = max(widest, len(cells))
    return 0


def options_of(spec: Spec, kind: type[Options]) -> Options:
    try:
        return msgspec.convert(spec.tasks.options, kind)
    except msgspec.ValidationError as error:
        known = ", ".join(kind.__struct_fields__)
        raise ClewError(f"tasks.options: {plainly(error)}; this reader takes {known}") from None


def plainly(error: msgspec.ValidationError) -> str:
    return str(error).replace("$.", "")


def _decoded(place: str, text: str | msgspec.Raw, kind: type[T]) -> tuple[str, T]:
    try:
        return place, msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError as error:
        raise ClewError(f"{place}: {plainly(error)}; mend it, or set tasks.reader to the file's format") from None
    except (msgspec.DecodeError, RecursionError):
        raise ClewError(f"{place}: it is not valid JSON; write each task as one object on one line") from None


def _broken_line(text: str) -> int:
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        return getattr(error, "lineno", 1)
    return 1
