"""Tasks from rows: JSON Lines, CSV, or a bare list."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from clew.errors import ClewError
from clew.trace.store import Store
from clew.workshop.readers.files import Row, csv_records, json_records, options_of, plainly, text_of
from clew.workshop.spec import Spec
from clew.workshop.task import Task
from clew.workshop.trial import fingerprint

# Each field, with the other names under which it is found unasked. `wrong` ends up in `hidden`.
_FIELDS: dict[str, tuple[str, ...]] = dict.fromkeys((*Task.__struct_fields__, "wrong"), ()) | {
    "prompt": ("question", "input"),
    "answers": ("answer", "expected", "target"),
}
_GIVEN = "data."  # `data.NAME` in tasks.fields hands a column to the agent


class Options(Struct, frozen=True, forbid_unknown_fields=True):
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
    options, mapped = options_of(spec, Options), spec.tasks.fields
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
