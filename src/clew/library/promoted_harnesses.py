"""Promoted harnesses as entries of the library: their text, and finding one by name."""

import json
import logging
import re
import shlex
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import ModuleType
from typing import NamedTuple

import msgspec

from clew.errors import ClewError
from clew.library.document import Document, decode
from clew.library.entry import HARNESS, SIZE_LIMIT, version_of
from clew.library.harness import Harness, code_digest, is_trusted
from clew.library.refs import checked_ref
from clew.library.tree import Place, Tree
from clew.store.store import Store

FOLDER = "harnesses/promoted"
REMEMBERED = 32  # entries, and pieces of code, that a process keeps ready; more than any program switches between
logger = logging.getLogger("clew")
_SETTINGS, _CODE = "Settings and prompts", "Code"
_HEADING_OR_BLOCK = re.compile(
    r"^## (?P<heading>[^\n]*)$|^(?P<fence>`{3,})(?P<info>[^`\n]*)\n(?P<text>.*?)^(?P=fence)`*[ \t]*$", re.M | re.S
)


class PromotedHarness(NamedTuple):
    place: Place
    harness: Harness
    edited: bool  # since it was promoted, so that its evidence is of something else


def find_promoted(store: Store, name: str) -> PromotedHarness | None:
    """Return a harness by its ref, or by its file's name wherever that has moved."""
    tree, ref = Tree(store), checked_ref(name)
    try:
        for place in _places(tree, ref):
            if (data := tree.read(place)) is not None and (kept := _read(place.ref, data)):
                return PromotedHarness(place, *kept)
    except OSError as error:
        raise ClewError(f"cannot read the harness {name!r:.80}: {error.strerror}; check its name and file") from error
    return None


def require_trusted(promoted: PromotedHarness) -> Harness:
    if not is_trusted(promoted.harness.code):
        ref = promoted.place.ref
        raise ClewError(f"{ref} has code that you have not trusted here; read it with `clew trust {shlex.quote(ref)}`")
    return promoted.harness


@lru_cache(REMEMBERED)
def load_code(code: str) -> ModuleType:
    """Run a harness's code as a module. The caller has made sure that it is trusted."""
    module = ModuleType(f"clew_harness_{code_digest(code)[:12]}")
    sys.modules[module.__name__] = module  # dataclasses look for it there
    exec(compile(code, f"<{module.__name__}>", "exec", dont_inherit=True), vars(module))
    return module


def write_entry(harness: Harness, account: str) -> Document:
    """Return a harness as an entry that opens with `account`. It has every setting, since defaults may change."""
    table = msgspec.to_builtins(harness)
    del table["code"]
    parts = [account.strip(), f"## {_SETTINGS}", _fenced("json", json.dumps(table, indent=2) + "\n")]
    body = "\n\n".join(parts + ([f"## {_CODE}", _fenced(*_write_code(harness.code))] if harness.code else [])) + "\n"
    return Document(f"---\n{HARNESS}: '{_seal(body)}'\n---\n{body}")


def read_entry(document: Document) -> tuple[Harness, bool]:
    """Return the harness in an entry, and whether it was edited. Raises ValueError if the text no longer holds one."""
    if document.lossy:
        raise ValueError(document.obstacle)
    blocks: dict[str, tuple[str, str]] = {}
    heading, headings = "", set()
    for found in _HEADING_OR_BLOCK.finditer(document.body):
        if not found["fence"]:
            headings.add(heading := found["heading"].strip())
        elif heading in blocks and heading in (_SETTINGS, _CODE):
            raise ValueError(f"it has two blocks under `## {heading}`")
        else:
            blocks[heading] = found["info"].strip(), found["text"]
    if lacking := sorted(({_SETTINGS} | ({_CODE} & headings)) - blocks.keys()):
        raise ValueError(f"it has no fenced block under `## {lacking[0]}`")
    try:
        harness = msgspec.json.decode(blocks[_SETTINGS][1], type=Harness)
        code = _read_code(*blocks[_CODE]) if _CODE in blocks else ""
    except msgspec.DecodeError as error:
        raise ValueError(str(error).replace("$.", "")) from None
    if harness.code:
        raise ValueError(f"code belongs under `## {_CODE}`, where it can be read")
    return msgspec.structs.replace(harness, code=code), document.fields()[0].get(HARNESS) != _seal(document.body)


def _seal(body: str) -> str:
    return version_of(body.strip().encode())


def _fenced(info: str, text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{info}\n{text}{fence}"


def _write_code(code: str) -> tuple[str, str]:
    """Return a fence's label and text. Editors change line ends, so the label has them; stranger code is escaped."""
    info = "python" + " crlf" * ("\r\n" in code) + " no-final-newline" * (not code.endswith("\n"))
    text = code.replace("\r\n", "\n").removesuffix("\n") + "\n"
    if _read_code(info, text) == code and re.sub("[\n\t]", "", text).isprintable():
        return info, text
    return "json", json.dumps(code.splitlines(keepends=True), indent=2) + "\n"


def _read_code(info: str, text: str) -> str:
    words = info.split()
    if "json" in words:
        return "".join(msgspec.json.decode(text, type=list[str]))
    text = text.removesuffix("\n") if "no-final-newline" in words else text
    return text.replace("\n", "\r\n") if "crlf" in words else text


def _places(tree: Tree, ref: str) -> Iterator[Place]:
    yield from (Place(ref if "/" in ref else f"{FOLDER}/{ref}", private) for private in (False, True))
    if "/" not in ref:
        yield from sorted(place for place, _ in tree.walk() if place.ref.rpartition("/")[2] == ref)


@lru_cache(REMEMBERED)
def _read(ref: str, data: bytes) -> tuple[Harness, bool] | None:
    """Read an entry if it is a harness. Each version of a file comes here once, and so is warned of once."""
    if HARNESS not in (document := decode(data)).fields()[0]:
        return None
    try:
        if len(data) > SIZE_LIMIT:
            raise ValueError(f"it is over {SIZE_LIMIT:,} bytes")
        harness, edited = read_entry(document)
    except ValueError as error:
        raise ClewError(f"{ref} cannot be read as a harness: {error}; fix the file") from None
    if edited:
        logger.warning("%s has been edited since it was promoted, so its evidence no longer applies", ref)
    return harness, edited
