"""The JSON objects in a file: JSON or JSON Lines, in any Unicode encoding, gzipped or not."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

from clew.decoding import Object, as_list, decoded, load_json
from clew.errors import ClewError

VALUE_LIMIT = 500_000_000  # characters of one JSON value, which takes several times as much memory
_SPACE = re.compile(r"\s*")
_UNDECODED = re.compile("[\udc80-\udcff]")


class Source:
    """Each pass reads the file again, a line at a time. What is broken is passed over, and `complain` is told."""

    def __init__(self, path: Path, complain: Callable[[str], None], limit: int = VALUE_LIMIT) -> None:
        self.path = path
        self._limit = limit
        self._complain = complain
        self._line = 0

    def __iter__(self) -> Iterator[Object]:
        for value in self._values():
            if isinstance(value, list) and any(isinstance(item, dict) and "role" in item for item in value):
                value = {"messages": value}
            for item in as_list(value):
                if isinstance(item, dict):
                    yield item
                else:
                    self.complain("expected a message or a record; skipped")

    def complain(self, fault: str) -> None:
        """Report a fault in the object that was read last."""
        self._complain(f"{self.path}, line {self._line}: {fault}")

    def _values(self) -> Iterator[Any]:
        lines = self._lines()
        start, first = next(((number, line) for number, line in lines if line.strip()), (1, ""))
        try:
            load_json(first)
        except ValueError:
            rest, length = [], len(first)
            for numbered in lines:
                self._check(length := length + len(numbered[1]))
                rest.append(numbered)
            if not _are_records([line for _, line in rest]):
                yield from self._documents(first + "".join(line for _, line in rest), start)
                return
            lines = iter(rest)
        for number, line in chain([(start, first)], lines):
            yield from self._documents(line.rstrip(), number)

    def _documents(self, text: str, first_line: int) -> Iterator[Any]:
        decoder, self._line, start, end = json.JSONDecoder(), first_line, 0, 0
        while (space := _SPACE.match(text, end)) and space.end() < len(text):
            self._line += text.count("\n", start, space.end())
            start = space.end()
            try:
                value, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                place = f"line {first_line + error.lineno - 1}, column {error.colno}"
                self._complain(f"{self.path}, {place}: not JSON ({error.msg.removesuffix(' at')}); skipped")
                return
            except (RecursionError, ValueError):
                self.complain("nested too deeply, or holds a number too long; skipped")
                return
            yield value

    def _lines(self) -> Iterator[tuple[int, str]]:
        number = 0
        try:
            with ExitStack() as stack:
                file: Any = stack.enter_context(self.path.open("rb"))
                if file.peek(2).startswith(b"\x1f\x8b"):
                    file = stack.enter_context(gzip.open(file))
                encoding = json.detect_encoding(file.peek(4))
                text = stack.enter_context(io.TextIOWrapper(file, encoding, "surrogateescape"))
                for number, line in enumerate(iter(lambda: text.readline(self._limit + 1), ""), 1):
                    self._check(len(line))
                    if not line.isascii() and _UNDECODED.search(line):
                        line = self._from_ansi(line, number)
                    yield number, line.removeprefix("\ufeff")  # files joined end to end keep their marks
        except (EOFError, UnicodeError, zlib.error, gzip.BadGzipFile) as error:
            self._complain(f"{self.path}, line {number + 1}: cannot read from here on ({error})")
        except OSError as error:
            raise ClewError(f"cannot read {self.path}: {error.strerror}") from None

    def _check(self, length: int) -> None:
        if length > self._limit:
            raise ClewError(f"{self.path} holds a JSON value of over {self._limit:,} characters; split it into lines")

    def _from_ansi(self, line: str, number: int) -> str:
        if not (found := decoded(line.encode(errors="surrogateescape"))).lossy:
            return found.text
        self._complain(f"{self.path}, line {number}: some bytes are not Unicode; save it as UTF-8")
        return line


def _are_records(lines: Iterable[str]) -> bool:
    """Whether these are JSON Lines after a broken first line, and not one value that is spread over many."""
    whole = [line.startswith("{") and line.rstrip().endswith("}") for line in lines if line.strip()]
    return 2 * sum(whole) > len(whole)
