"""Save each kind of file as people and their programs do, and compare what Clew reads with the clean file's result.

The variants are encodings and marks, line ends, blank lines, spellings of a date, file names, and for tables their
delimiters. A variant passes only if the result is equal: a refusal, a complaint or a crash is a fault.
"""

import argparse
import csv
import io
import json
import os
import sys
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import samples
from msgspec import structs

from clew import Memory
from clew.formats.transcripts.files import read_recordings
from clew.library.doses import read_calibrations
from clew.store.store import find_store
from clew.times import iso
from clew.ui.cli.runs import import_
from clew.workshop.spec.schema import Spec, Tasks, load_spec
from clew.workshop.spec.tasks import load_tasks

ENCODINGS = {
    "UTF-8 with a mark": ("\ufeff", "utf-8"),
    "UTF-16": ("\ufeff", "utf-16-le"),
    "UTF-16, big-endian": ("\ufeff", "utf-16-be"),
    "UTF-16 with no mark": ("", "utf-16-le"),
    "UTF-16, big-endian with no mark": ("", "utf-16-be"),
    "UTF-32": ("\ufeff", "utf-32-le"),
    "Windows-1252": ("", "cp1252"),
}
LAYOUTS: dict[str, Callable[[str], str]] = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "no last line end": lambda text: text.rstrip("\n"),
    "blank lines around": lambda text: f"\n\n{text}\n  \n",
    "a blank second line": lambda text: text.replace("\n", "\n\n", 1),
    "spaces after the first line": lambda text: text.replace("\n", "  \n", 1),
}
TIMES = (  # each is samples.WHEN
    "2026-03-01T12:00:00Z",
    "2026-03-01T12:00:00.000Z",
    "2026-03-01 12:00:00+0000",
    "2026-03-01 12:00:00 UTC",
    "2026/03/01 12:00 +00:00",
    "01.03.2026 12:00 UTC",
    "1 March 2026, 12:00 GMT",
    "01-Mar-2026 12:00:00 UTC",
    "March 1, 2026 at 12:00 PM UTC",
    "Sun, 01 Mar 2026 12:00:00 GMT",
    "1772366400",
    "1772366400000",
)
NAMES = ("with spaces (1)", "Zoë’s 笔记", unicodedata.normalize("NFD", "café"), "-v1.2 [a] #3 100%", "n" * 200)


class Kind(NamedTuple):
    name: str
    file: str  # its place in an empty folder. A star stands for any name.
    text: str
    read: Callable[[Path], object]
    dated: bool = False


def transcript(file: Path) -> object:
    complaints: list[str] = []
    # A run that its file does not name is named after the file.
    return [recording._replace(id="") for recording in read_recordings(file, complaints.append)], complaints


def entry(file: Path) -> object:
    with Memory(file.parents[3]) as memory:
        found = memory.entry(f"town/places/{file.name}")
        return structs.replace(found, ref="", id="", version=""), len(memory.recall("café opens"))


def note(file: Path) -> object:
    with redirect_stdout(io.StringIO()) as said:
        import_(file, into="town/places", json=True)
    with Memory() as memory:
        found = memory.entry(memory.recall("café opens")[0].ref)
    return found.title, found.text, found.tags, found.created, json.loads(said.getvalue())["problems"]


def lesson(file: Path) -> object:
    with Memory(file.parents[3]) as memory:
        (found,) = memory.lessons()
        return structs.replace(found, ref="", version=""), memory.entry(found.ref).updated


def doses(file: Path) -> object:
    return [structs.replace(one, time=iso(one.time)) for one in read_calibrations(find_store(file.parent))]


def tasks(reader: str) -> Callable[[Path], object]:
    def read(file: Path) -> object:
        spec = Spec("s", tasks=Tasks(search=file.name, reader=reader), folder=str(file.parent))
        return load_tasks(find_store(), spec, "search")

    return read


KINDS = [
    *(Kind(name, "*.jsonl", text, transcript, dated=True) for name, text in samples.TRANSCRIPTS.items()),
    Kind("entry", "library/town/places/*.md", samples.ENTRY, entry, dated=True),
    Kind("imported note", "*.md", samples.ENTRY, note, dated=True),
    Kind("lesson", "library/lessons/recovery/*.md", samples.LESSON, lesson, dated=True),
    Kind("clew.toml", "clew.toml", samples.SETTINGS, lambda file: find_store(file.parent).settings),
    Kind("doses.toml", "doses.toml", samples.DOSES, doses),
    Kind("spec", "*.toml", samples.SPEC, lambda file: structs.replace(load_spec(file), folder="")),
    *(Kind(f"{reader} tasks", "*.txt", text, tasks(reader)) for reader, text in samples.TASKS.items()),
]


def variants(kind: Kind) -> Iterator[tuple[str, str, bytes]]:
    """What each is called, its file, and its bytes."""
    text, file = kind.text, kind.file.replace("*", "clean")
    for name, (mark, encoding) in ENCODINGS.items():
        yield name, file, (mark + text).encode(encoding, "replace")
    yield from ((name, file, change(text).encode()) for name, change in LAYOUTS.items())
    yield "PowerShell's", file, LAYOUTS["CRLF"](text).encode("utf-16")
    if kind.dated and samples.WHEN in text:
        yield from ((time, file, text.replace(samples.WHEN, time).encode()) for time in TIMES)
    if f'time = "{samples.WHEN}"' in text:
        yield "a bare time", file, text.replace(f'"{samples.WHEN}"', samples.WHEN).encode()
    if "*" in kind.file:
        yield from ((f"named {name:.20}", kind.file.replace("*", name), text.encode()) for name in NAMES)
        yield "named in capitals", file.replace(Path(file).name, Path(file).name.upper()), text.encode()
    if text.startswith("id,"):
        for delimiter in ";\t":
            csv.writer(table := io.StringIO(), delimiter=delimiter).writerows(csv.reader(text.splitlines()))
            yield f"cells apart by {delimiter!r}", file, table.getvalue().encode()


def faults(kind: Kind, folder: Path) -> Iterator[tuple[str, str]]:
    """Each variant, with what is wrong; mostly nothing."""

    def result(file: str, data: bytes) -> object:
        path = Path(scratch := tempfile.mkdtemp(dir=folder), file)
        os.environ["CLEW_HOME"] = f"{scratch}-store"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return kind.read(path)

    clean = result(kind.file.replace("*", "clean"), kind.text.encode())
    for name, file, data in variants(kind):
        try:
            yield name, "" if result(file, data) == clean else "another result"
        except Exception as error:
            yield name, repr(error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)

    parser.parse_args()
    os.environ.update(CLEW_ENCODER="none", CLEW_RERANKER="none")
    counts = Counter[str]()
    for kind in KINDS:
        with tempfile.TemporaryDirectory() as folder:
            for name, fault in faults(kind, Path(folder)):
                counts.update(variants=1, faults=bool(fault))
                print(f"{kind.name}, {name}: {fault:.200}\n" * bool(fault), end="", flush=True)
    print(json.dumps({"files": len(KINDS), **counts}))
    sys.exit(counts["faults"] > 0)


if __name__ == "__main__":
    main()
