"""A lesson as a marked block in a file such as AGENTS.md. The rest of the file keeps its very bytes."""

import re
from pathlib import Path
from urllib.parse import quote

from clew.errors import ClewError
from clew.learning.promoting.promotion import File, contents
from clew.lessons.lesson import Lesson
from clew.library.document import decode
from clew.trace.masking import mask

USUAL = "AGENTS.md"
_COMMENT = re.compile(r"<(?=!--)")


def with_block(path: Path, lesson: Lesson, key: str) -> File:
    """`key` names the lesson in the marks."""
    # A comment of its own could pass for a mark, or hide all that follows.
    text = _COMMENT.sub("&lt;", mask(lesson.told)).replace("\0", "")
    opening, closing = _marks(key)
    return _edited(path, key, [opening, *text.splitlines(), closing])


def without_block(path: Path, key: str) -> File:
    return _edited(path, key, [])


def _marks(key: str) -> tuple[str, str]:
    name = quote(key).replace("--", "-%2D")
    return f"<!-- clew lesson {name} -->", f"<!-- end of clew lesson {name} -->"


def _edited(path: Path, key: str, lines: list[str]) -> File:
    before = contents(path)
    style = decode(before or b"")
    errors = "surrogatepass" if style.encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    try:
        text = (before or b"")[len(style.mark) :].decode(style.encoding, errors)
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ClewError(f"{path} is not text that Clew can edit; save it as UTF-8")
    # What its encoding lacks is spelt as Markdown allows. If that is not known, only ASCII is safe.
    spelling = "ascii" if style.lossy else style.encoding
    block = style.newline.join(lines).encode(spelling, "xmlcharrefreplace").decode(spelling)
    if span := _span(text, key, path):
        head, tail = text[: span[0]], text[span[1] :]
        text = head + block + tail if block else _closed_up(head, tail, style.newline)
    elif block:
        text = _appended(text, block, style.newline)
    else:
        return File(path, before, before)
    after = style.mark + text.encode(style.encoding, errors)
    return File(path, before, after or (b"" if path.is_symlink() else None))


def _span(text: str, key: str, path: Path) -> tuple[int, int] | None:
    opening, closing = _marks(key)
    start, end = text.find(opening), text.find(closing)
    if start == end:
        return None
    if not (text.count(opening) == text.count(closing) == 1 and start < end):
        raise ClewError(f"{path} should have one {opening} and then one {closing}; mend the marks, or delete them")
    return start, end + len(closing)


def _appended(text: str, block: str, newline: str) -> str:
    """A file that did not end its last line still does not, which is how it can be put back exactly."""
    if not text:
        return block + newline
    return text + newline + block + newline if text.endswith("\n") else text + 2 * newline + block


def _closed_up(head: str, tail: str, newline: str) -> str:
    if not tail:
        return head.removesuffix(2 * newline)
    tail = tail.removeprefix(newline)
    if not head:
        return tail.removeprefix(newline)
    has_gap = head.endswith(f"\n{newline}") and (not tail or tail.startswith(newline))
    return (head.removesuffix(newline) if has_gap else head) + tail
