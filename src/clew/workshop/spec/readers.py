"""Read tasks from files: JSON Lines, CSV, a plain list, and the benchmarks LoCoMo, LongMemEval and xbench.

An error names a place in the file, and never quotes it: it may be held out.
"""

import csv
import gzip
import io
import re
import zlib
from base64 import b64decode
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from operator import itemgetter, xor
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import structs

from clew.decoding import as_list, from_json, load_json
from clew.errors import ClewError
from clew.formats.messages import Message
from clew.library.document import decode
from clew.store.store import Store
from clew.workshop.spec.schema import Section, Spec, Task, errors_at, fingerprint

SIZE_LIMIT = 2**30  # bytes, unpacked; a file is held in memory several times over
TITLE_LINES = 20  # at most, above a table's column names
LOCOMO_KINDS = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop", 5: "adversarial"}
UNANSWERABLE = ["not mentioned", "no information available"]  # what LoCoMo accepts for an adversarial question
_DELIMITERS = ",;\t|"
# Each field, with the other names under which it is found unasked. `wrong` ends up in `hidden`.
_FIELDS: dict[str, tuple[str, ...]] = dict.fromkeys((*Task.__struct_fields__, "wrong"), ()) | {
    "prompt": ("question", "input"),
    "answers": ("answer", "expected", "target"),
}
_FOR_AGENT = "data."  # `data.NAME` in tasks.fields hands a column to the agent
Row = dict[str, Any]


class _TableOptions(Section, frozen=True):
    separator: str = ""  # between several answers in one cell
    source: str = ""  # a pattern; what it finds in a task's id is its source


class _LocomoOptions(Section, frozen=True):
    categories: tuple[Literal[1, 2, 3, 4, 5], ...] = (1, 2, 3, 4)


def read_json(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    return _tasks(spec, path, _json_rows(path))


def read_csv(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    named = spec.tasks.fields.get("prompt")
    return _tasks(spec, path, _csv_rows(path, [named] if named else ["prompt", *_FIELDS["prompt"]]))


def read_lines(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    """Read a list of names, for a benchmark that keeps its own tasks and is only told which to run."""
    names = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return _tasks(spec, path, ((f"line {line}", {"id": name, "prompt": name}) for line, name in names if name))


def read_xbench(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    """Read xbench, whose cells are encrypted to keep them out of training data. None may be published."""
    for place, row in _csv_rows(path):
        with _as_published(path, place):
            key = row["canary"].encode()
            try:
                prompt, answer = (_decrypted(row[name], key) for name in ("prompt", "answer"))
            except ValueError:  # it holds the bytes, so it is not passed on
                raise ValueError("its canary does not decrypt it") from None
            yield Task(row["id"], prompt, kind=row.get("type", ""), answers=[answer])


def read_longmemeval(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    """Read LongMemEval: each question with its own haystack of dated chats."""
    for place, row in _json_rows(path):
        with _as_published(path, place):
            id, dates, sessions = row["question_id"], row["haystack_dates"], row["haystack_sessions"]
            if len(dates) != len(sessions):
                raise ValueError("haystack_dates and haystack_sessions differ in length")
            dated = sorted(zip(dates, sessions, strict=True), key=itemgetter(0))  # "2023/05/20 (Sat) 02:21" sorts
            turns = [(date, turn) for date, session in dated for turn in session if turn["content"].strip()]
            abstains = id.endswith("_abs")  # it has no answer, and was made from the question with the bare id
            yield Task(
                id,
                f"[{row['question_date']}] {row['question']}",
                [{"role": turn["role"], "content": f"[{date}] {turn['content']}"} for date, turn in turns],
                source=id.removesuffix("_abs"),
                kind="abstention" if abstains else row["question_type"],
                answers=[str(row["answer"])],
                evidence=[turn["content"] for _, turn in turns if turn.get("has_answer") and not abstains],
            )


def read_locomo(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    """Read `locomo10.json`: long conversations between two people, with questions on each."""
    wanted = spec.options(_LocomoOptions).categories
    for place, row in _json_rows(path):
        with _as_published(path, place):
            source, (history, said) = row["sample_id"], _locomo_history(row["conversation"])
            for number, asked in enumerate(row["qa"], 1):
                if asked["category"] in wanted:
                    kind = LOCOMO_KINDS[asked["category"]]
                    unanswerable = kind == "adversarial" and asked.get("answer") is None
                    cited = (said.get(turn) for turn in _turn_ids(" ".join(asked.get("evidence", ()))))
                    yield Task(
                        f"{source}-{number}",
                        asked["question"],
                        history,
                        source=source,
                        kind=kind,
                        answers=UNANSWERABLE if unanswerable else [str(asked["answer"])],
                        evidence=list(dict.fromkeys(filter(None, cited))),
                    )


def _locomo_history(talk: Row) -> tuple[list[Message], dict[tuple[int, int], str]]:
    """Return the messages, and each turn's text by its id. Each has its date, or "yesterday" would mean nothing."""
    history, said = [], dict[tuple[int, int], str]()
    for number in sorted(int(name[8:]) for name in talk if re.fullmatch(r"session_\d+", name)):
        date = talk.get(f"session_{number}_date_time")
        for turn in talk[f"session_{number}"]:
            when, picture = f"[{date}] " if date else "", turn.get("blip_caption")
            content = f"{when}{turn['speaker']}: {turn['text']}" + (f" [shares {picture}]" if picture else "")
            role = "assistant" if turn["speaker"] == talk.get("speaker_b") else "user"
            history.append({"role": role, "content": content})
            said |= dict.fromkeys(_turn_ids(turn["dia_id"]), turn["text"])
    return history, said


def _turn_ids(text: str) -> list[tuple[int, int]]:
    """Read ids such as "D3:12". The file also has "D:3:12", "D3:02" and several in one."""
    return [(int(session), int(turn)) for session, turn in re.findall(r"(\d+):(\d+)", text)]


def _decrypted(cell: str, key: bytes) -> str:
    return bytes(map(xor, b64decode(cell, validate=True), cycle(key))).decode()


@contextmanager
def _as_published(path: Path | None, place: str) -> Iterator[None]:
    """Report a benchmark's row that is not laid out as its authors' are."""
    with errors_at(f"{path}, {place}", "give the file as it was published, or set tasks.reader to its format"):
        try:
            yield
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"it has no {error}" if isinstance(error, KeyError) else "a field's type is wrong"
            ) from None


def _tasks(spec: Spec, path: Path | None, rows: Iterable[tuple[str, Row]]) -> Iterator[Task]:
    options, mapped = spec.options(_TableOptions), spec.tasks.fields
    if unknown := [field for field in mapped if field not in _FIELDS and not field.startswith(_FOR_AGENT)]:
        raise ClewError(f'tasks.fields: a task has no {unknown[0]}; write FIELD = "column", for {", ".join(_FIELDS)}')
    try:
        source = re.compile(options.source)
    except re.error as error:
        raise ClewError(f"tasks.options.source is not a regular expression ({error}); fix it") from None
    firsts: dict[str, tuple[str, Task]] = {}
    seen: set[str] = set()
    for place, row in rows:
        fields, rest = _fields_of(row, mapped)
        seen.update(fields)
        with errors_at(f"{path}, {place}"):
            task = _task(fields, rest, options.separator)
            earlier, first = firsts.setdefault(task.id, (place, task))
            if first != task:
                what = "id" if "id" in fields else "prompt"
                raise ValueError(f"it has the {what} of {earlier}; remove one, or give each its own id")
        if first is task:  # and not the same row again
            found = None if task.source else source.search(task.id)
            yield structs.replace(task, source=found[0]) if found else task
    if firsts and (unseen := [field for field in mapped if field not in seen]):
        raise ClewError(f"{path}: no row has {mapped[unseen[0]]!r}; fix tasks.fields.{unseen[0]}")


def _fields_of(row: Row, mapped: Mapping[str, str]) -> tuple[Row, Row]:
    """Return the row under a task's names, and the columns that have none."""
    columns = {column.casefold(): column for column in row}
    fields, used = {}, set()
    taken = {column.casefold() for column in mapped.values()}
    for field in _FIELDS | dict.fromkeys(mapped, ()):
        usual = [name for name in (field, *_FIELDS.get(field, ())) if name not in taken or name == "id"]
        for name in [mapped[field]] if field in mapped else usual:
            column = name if name in row else columns.get(name.casefold(), name)
            if (value := _at(row, column)) is not None:
                fields[field] = value
                used.add(column)
                break
    return fields, {column: value for column, value in row.items() if column not in used}


def _at(row: Any, name: str) -> Any:
    """Return a column, or what a dotted path leads to."""
    if not isinstance(row, dict):
        return None
    first, _, rest = name.partition(".")
    return row[name] if name in row else _at(row.get(first), rest) if rest else None


def _task(fields: Row, rest: Row, separator: str) -> Task:
    """Make a task. Columns that nobody asked for may give the answer away, so only the oracle sees them."""
    known: Row = {name: _text(fields.get(name, "")) for name in ("id", "prompt", "source", "kind")}
    known |= {name: _texts(fields.get(name), separator) for name in ("answers", "evidence")}
    known |= {name: from_json(fields[name]) for name in ("history", "data", "hidden") if name in fields}
    task = msgspec.convert(known, Task)
    if not task.prompt.strip():
        raise ValueError('it has no prompt; fill it in, or name its column as tasks.fields.prompt = "COLUMN"')
    for number, message in enumerate(task.history, 1):
        if not (isinstance(message.get("role"), str) and isinstance(message.get("content"), str | list | None)):
            raise ValueError(f'message {number} of its history is not one; write {{"role": ..., "content": ...}}')
    data = task.data | {name.removeprefix(_FOR_AGENT): fields[name] for name in fields if name.startswith(_FOR_AGENT)}
    hidden = rest | task.hidden | ({"wrong": _texts(fields["wrong"], separator)} if "wrong" in fields else {})
    id = task.id or fingerprint(task.prompt, task.history, data)  # not its line, which moves when rows are added
    return structs.replace(task, id=id, data=data, hidden=hidden)


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _texts(value: Any, separator: str) -> list[Any]:
    """Return a cell's texts. It holds several as a JSON list of strings; `[1, 2]` is one answer."""
    if isinstance(value, str):
        listed = from_json(value)
        if isinstance(listed, list) and all(isinstance(one, str) for one in listed):
            return list(filter(None, listed))
        value = [part.strip() for part in (value.split(separator) if separator else [value])]
    return [_text(one) for one in as_list(value) if one not in ("", None)]


def read_text(path: Path | None, limit: int = SIZE_LIMIT) -> str:
    """Return the text of a file of tasks, which may be gzipped."""
    if path is None:
        raise ClewError("this reader needs a file; set tasks.file, or tasks.search and tasks.held_out")
    if not path.is_file():
        raise ClewError(f"{path} is not a file; name the file that holds the tasks")
    with path.open("rb") as file:
        try:
            data = (gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file).read(limit + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise ClewError(f"{path} is a broken gzip file; fetch or pack it again") from None
    if len(data) > limit:
        raise ClewError(f"{path} has over {limit / 2**30:g} GiB; give a part of it")
    if data.startswith((b"PK\x03\x04", b"PAR1")):
        raise ClewError(f"{path} is a workbook, an archive or Parquet; save its tasks as CSV or JSON Lines")
    if (decoded := decode(data)).lossy:
        line = decoded.text.partition("\ufffd")[0].count("\n") + 1
        raise ClewError(f"{path}, line {line}: its encoding is not known; save the file as UTF-8")
    return decoded.text


def _json_rows(path: Path | None) -> Iterator[tuple[str, Row]]:
    """Yield the object on each line, or the items of one array, each with its place."""
    text = read_text(path)
    is_array = text.lstrip().startswith("[")
    for line, part in enumerate([text] if is_array else text.split("\n"), 1):
        try:
            rows = load_json(part) if is_array else [load_json(part)] if part.strip() else []
        except ValueError as error:
            fix = "fix it there" if is_array else "write each task as one object on one line"
            at = getattr(error, "lineno", 1) if is_array else line
            raise ClewError(f"{path}, line {at}: it is not valid JSON; {fix}") from None
        for item, row in enumerate(rows, 1):
            place = f"item {item}" if is_array else f"line {line}"
            with errors_at(f"{path}, {place}", "fix it, or set tasks.reader to the file's format"):
                yield place, msgspec.convert(row, Row)


def _csv_rows(path: Path | None, known: Collection[str] = ()) -> Iterator[tuple[str, Row]]:
    """Yield each row's filled cells by column. The first row names them, unless it is a title above a `known` name."""
    lines = io.StringIO(read_text(path).lstrip("\ufeff"), newline="").readlines()
    delimiter = ""
    if lines and lines[0].lower().startswith("sep=") and len(lines[0]) > 4:  # Excel's hint
        delimiter, lines[0] = lines[0][4], ""
    titles = _title_lines(lines, known)
    lines[:titles] = [""] * titles  # so that lines keep their numbers
    unquoted = "".join(next(filter(str.strip, lines), "").split('"')[::2])
    delimiter = delimiter or max(_DELIMITERS, key=unquoted.count)
    csv.field_size_limit(SIZE_LIMIT)
    rows, start = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True), 1
    header: list[str] = []
    try:
        for cells in ([cell.strip() for cell in row] for row in rows):
            place, start = f"line {start}", rows.line_num + 1
            if not any(header):
                header, named = cells, list(filter(None, cells))
                if len(set(named)) < len(named):
                    raise ClewError(f"{path}, {place}: two columns have one name; the first row must name each")
            elif any(cells[len(header) :]):
                raise ClewError(f"{path}, {place}: it has more cells than columns; quote a cell that has {delimiter!r}")
            elif any(cells):
                yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
    except csv.Error:
        raise ClewError(f'{path}, line {start}: a quote is not closed; write one inside a cell as ""') from None


def _title_lines(lines: Sequence[str], known: Collection[str]) -> int:
    """Count the lines above the column names. A title has fewer cells than they do, and a row of data has not."""
    widest = 0
    for number, line in enumerate(lines[:TITLE_LINES]):
        cells = list(filter(None, (cell.strip('" \r\n').casefold() for cell in re.split(f"[{_DELIMITERS}]", line))))
        if any(name.casefold() in cells for name in known):
            return number if len(cells) > widest else 0
        widest = max(widest, len(cells))
    return 0
