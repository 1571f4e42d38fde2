"""`clew remember`, `clew curate` and `clew apply`."""

import json as jsonlib
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from clew.cli.options import Flag, Json, UserId
from clew.cli.output import print_json, printable
from clew.errors import ClewError
from clew.library.document import decode
from clew.library.entry import SIZE_LIMIT
from clew.library.operations import Batch
from clew.memory import Memory

BATCH_BYTES = 50 * SIZE_LIMIT
Repeated = Annotated[tuple[str, ...], Parameter(negative="")]


def remember(
    *text: str,
    path: str | None = None,
    title: str | None = None,
    tag: Repeated = (),
    source: Repeated = (),
    private: Flag = False,
    user_id: UserId = None,
    json: Json = False,
) -> None:
    """File a text in the library. What is known is not stored twice, and a changed fact supersedes the old one.

    Args:
        text: What to remember. With none, it is read from standard input.
        path: A folder such as infra/database, or an entry's ref. Without one, it goes beside the most alike.
        title: The new entry's title, which also names its file.
        tag: A tag. Repeat the option for more.
        source: A step's ref, a file or an address that it came from. Repeat the option for more.
        private: Keep it out of git until you share it.
    """
    with Memory() as memory:
        said = _given(text)
        result = memory.remember(said, path, title=title, tags=tag, sources=source, private=private, user=user_id)
    print_json(result) if json else print(printable(str(result)))


def curate(
    *text: str,
    file: Path | None = None,
    run: str | None = None,
    private: Flag = False,
    llm: str | None = None,
    json: Json = False,
) -> int:
    """Have a language model file what matters in a run, a file or a text.

    Args:
        text: A text to curate. With none, and no file or run, it is read from standard input.
        file: A text file to curate.
        run: A run to curate. What is drawn from it stays private until you share it in `clew review`.
        private: Keep what is drawn from a text or a file out of git too.
        llm: The model, such as `http://127.0.0.1:11434/v1#qwen3`. By default, $CLEW_LLM.
    """
    with Memory(llm=llm) as memory:
        batch = memory.curate(_given(text) if text or not (file or run) else None, file=file, run=run, private=private)
    return print_batch(batch, json)


def apply(file: Path | None = None, /, *, private: Flag = False, json: Json = False) -> int:
    """Carry out a batch of operations on the library: all of them, or none.

    Args:
        file: A JSON list of operations, each with `op` (add, update, upsert, merge, move or delete), `path` and
            `reason`. With none, it is read from standard input.
        private: Keep new entries out of git until you share them.
    """
    try:
        operations = jsonlib.loads(_read(file, BATCH_BYTES))
    except (ValueError, RecursionError) as error:
        raise ClewError(f"{file or 'standard input'} is not JSON: {error}") from None
    with Memory() as memory:
        return print_batch(
            memory.apply([operations] if isinstance(operations, dict) else operations, private=private), json
        )


def print_batch(batch: Batch, json: bool) -> int:
    """Print a batch's results, and give the exit status: it fails if something failed and nothing was written."""
    print_json(batch) if json else print(printable(str(batch)))
    return int(batch.id is None and any(result.status == "failed" for result in batch.results))


def _given(words: tuple[str, ...]) -> str:
    return " ".join(words) if words and words != ("-",) else _read(None, 4 * SIZE_LIMIT)


def _read(file: Path | None, limit: int) -> str:
    if file is None and sys.stdin.isatty():
        raise ClewError("nothing was given, as an argument or on standard input; see --help")
    with file.open("rb") if file else sys.stdin.buffer as source:
        data = source.read(limit + 1)
    if len(data) > limit:
        raise ClewError(f"{file or 'standard input'} is over {limit:,} bytes; give it in parts")
    return decode(data).text
