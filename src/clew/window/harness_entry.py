"""A harness as the text of a library entry, from which it comes back to the last character."""

import json
import re
from typing import NamedTuple

import msgspec

from clew.library.document import Document
from clew.library.entry import HARNESS, version_of
from clew.window.harness import Harness

_SETTINGS, _CODE = "Settings and prompts", "Code"
_HEADING_OR_BLOCK = re.compile(
    r"^## (?P<heading>[^\n]*)$|^(?P<fence>`{3,})(?P<info>[^`\n]*)\n(?P<text>.*?)^(?P=fence)`*[ \t]*$", re.M | re.S
)


class Kept(NamedTuple):
    harness: Harness
    edited: bool  # since it was promoted, so that its evidence is of something else


def write_entry(harness: Harness, account: str) -> Document:
    """`account` is the Markdown that goes first. Every setting is spelt out, since a default may change."""
    table = msgspec.to_builtins(harness)
    del table["code"]
    parts = [account.strip(), f"## {_SETTINGS}", _fenced("json", json.dumps(table, indent=2) + "\n")]
    body = "\n\n".join(parts + ([f"## {_CODE}", _fenced(*_spelt(harness.code))] if harness.code else [])) + "\n"
    return Document(f"---\n{HARNESS}: '{_seal(body)}'\n---\n{body}")


def read_entry(document: Document) -> Kept:
    """Raises ValueError if the text no longer spells a harness."""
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
        code = _unspelt(*blocks[_CODE]) if _CODE in blocks else ""
    except msgspec.DecodeError as error:
        raise ValueError(str(error).replace("$.", "")) from None
    if harness.code:
        raise ValueError(f"code belongs under `## {_CODE}`, where it can be read")
    return Kept(msgspec.structs.replace(harness, code=code), document.fields()[0].get(HARNESS) != _seal(document.body))


def _seal(body: str) -> str:
    return version_of(body.strip().encode())


def _fenced(info: str, text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{info}\n{text}{fence}"


def _spelt(code: str) -> tuple[str, str]:
    """Git and editors change the ends of lines, so the fence says what they were. Stranger code is escaped."""
    info = "python" + " crlf" * ("\r\n" in code) + " no-final-newline" * (not code.endswith("\n"))
    text = code.replace("\r\n", "\n").removesuffix("\n") + "\n"
    if _unspelt(info, text) == code and re.sub("[\n\t]", "", text).isprintable():
        return info, text
    return "json", json.dumps(code.splitlines(keepends=True), indent=2) + "\n"


def _unspelt(info: str, text: str) -> str:
    words = info.split()
    if "json" in words:
        return "".join(msgspec.json.decode(text, type=list[str]))
    text = text.removesuffix("\n") if "no-final-newline" in words else text
    return text.replace("\n", "\r\n") if "crlf" in words else text
