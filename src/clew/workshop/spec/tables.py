"""Read tasks from JSON Lines, CSV or a plain list."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, structs

from clew.errors import ClewError
from clew.library.document import decode
from clew.store.store import Store
from clew.workshop.spec.schema import Spec, Task
from clew.workshop.trials.trial import fingerprint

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


# Each field, with the other names under which it is found unasked. `wrong` ends up in `hidden`.
_FIELDS: dict[str, tuple[str, ...]] = dict.fromkeys((*Task.__struct_fields__, "wrong"), ()) | {
    "prompt": ("question", "input"),
    "answers": ("answer", "expected", "target"),
}
_GIVEN = "data."  # `data.NAME` in tasks.fields hands a column to the agent


class TableOptions(Struct, frozen=True, forbid_unknown_fields=True):
    separator: str = ""  # between several answers in one cell
    source: str = ""  # a pattern; what it finds in a task's id is its source


def read_json(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    return _tasks(spec, json_records(path, Row))


def read_csv(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    named = spec.tasks.fields.get("prompt")
    return _tasks(spec, csv_records(path, [named] if named else ["prompt", *_FIELDS["prompt"]]))


def read_lines(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    """For a benchmark that keeps its own tasks, and is only told which to run."""
    names = enumerate(map(str.strip, text_of(path).splitlines()), 1)
    return _tasks(spec, ((f"{path}, line {line}", {"id": name, "prompt": name}) for line, name in names if name))


def _tasks(spec: Spec, rows: Iterable[tuple[str, Row]]) -> Iterator[Task]:
    options, mapped = options_of(spec, TableOptions), spec.tasks.fields
    if unknown := [field for field in mapped if field not in _FIELDS and not field.startswith(_GIVEN)]:
        raise ClewError(f'tasks.fields: a task has no {unknown[0]}; write FIELD = "column", for {", ".join(_FIELDS)}')
    try:
        source = re.compile(options.source)
    except re.error as error:
        raise ClewError(f"tasks.options.source is not a regular expression ({error}); mend it") from None
    firsts: dict[str, tuple[str, Task]] = {}
    unseen = dict(mapped)
    for place, row in rows:
        fields = _renamed(row, mapped)
        try:
            task = _task(fields, options.separator)
        except msgspec.ValidationError as error:
            raise ClewError(f"{place}: {plainly(error)}; mend it, or name another column in tasks.fields") from None
        except ValueError as error:
            raise ClewError(f"{place}: {error}") from None
        earlier, first = firsts.setdefault(task.id, (place.rpartition(", ")[2], task))
        if first != task:
            what = "id" if "id" in fields else "prompt"
            raise ClewError(f"{place}: it has the {what} of {earlier}; remove one, or give each its own id")
        if first is not task:  # the same row again
            continue
        unseen = {field: column for field, column in unseen.items() if field not in fields}
        found = None if task.source else source.search(task.id)
        yield structs.replace(task, source=found[0]) if found else task
    if firsts and unseen:
        field, column = unseen.popitem()
        raise ClewError(f"{place.rpartition(', ')[0]}: no row has {column!r}; mend tasks.fields.{field}")


def _renamed(row: Row, mapped: Mapping[str, str]) -> Row:
    """The row under a task's names. What has none goes under `rest`."""
    columns = {column.casefold(): column for column in row}
    fields, used = {}, set()
    spoken_for = {column.casefold() for column in mapped.values()}
    for field in _FIELDS | dict.fromkeys(mapped, ()):
        usual = [name for name in (field, *_FIELDS.get(field, ())) if name not in spoken_for or name == "id"]
        for name in [mapped[field]] if field in mapped else usual:
            column = name if name in row else columns.get(name.casefold(), name)
            if (value := _at(row, column)) is not None:
                fields[field] = value
                used.add(column)
                break
    return fields | {"rest": {column: value for column, value in row.items() if column not in used}}


def _at(row: Any, name: str) -> Any:
    """A column, or what a dotted path leads to."""
    if not isinstance(row, dict):
        return None
    first, _, rest = name.partition(".")
    return row[name] if name in row else _at(row.get(first), rest) if rest else None


def _task(fields: Row, separator: str) -> Task:
    """Columns that nobody asked for may give the answer away, so only the oracle sees them."""
    known: Row = {name: _text(fields[name]) for name in ("id", "prompt", "source", "kind") if name in fields}
    known |= {name: _texts(fields[name], separator) for name in ("answers", "evidence") if name in fields}
    known |= {name: _parsed(fields[name]) for name in ("history", "data", "hidden") if name in fields}
    task = msgspec.convert({"id": "", "prompt": ""} | known, Task)
    if not task.prompt.strip():
        raise ValueError('it has no prompt; fill it in, or name its column as tasks.fields.prompt = "COLUMN"')
    for number, message in enumerate(task.history, 1):
        if not (isinstance(message.get("role"), str) and isinstance(message.get("content"), str | list | None)):
            raise ValueError(f'message {number} of its history is not one; write {{"role": ..., "content": ...}}')
    data = task.data | {name.removeprefix(_GIVEN): value for name, value in fields.items() if name.startswith(_GIVEN)}
    hidden = fields["rest"] | task.hidden | ({"wrong": _texts(fields["wrong"], separator)} if "wrong" in fields else {})
    id = task.id or fingerprint(task.prompt, task.history, data)  # not its line, which moves when rows are added
    return structs.replace(task, id=id, data=data, hidden=hidden)


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _texts(value: Any, separator: str) -> list[Any]:
    """A cell holds several as a JSON list of strings. `[1, 2]` is one answer."""
    if isinstance(value, str):
        try:
            value = msgspec.json.decode(value, type=list[str])
        except (msgspec.DecodeError, RecursionError):
            value = [part.strip() for part in (value.split(separator) if separator else [value])]
    return [_text(one) for one in (value if isinstance(value, list) else [value]) if one not in ("", None)]


def _parsed(value: Any) -> Any:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(value) if isinstance(value, str) else value
    return value
