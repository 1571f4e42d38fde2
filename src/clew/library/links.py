"""The ways in which one note names another: `[[name]]`, `[text](../name.md)`, `@a/b/name.md`, or its bare ref."""

import posixpath
import re
from collections.abc import Callable, Iterator
from urllib.parse import quote, unquote

Lookup = Callable[[str], str | None]
MENTIONS = "mentions"  # the relation that a link in the text makes
MERGED_INTO = "merged-into"
KINDS = ("related", "depends-on", "part-of", "supersedes", "contradicts")
_WIKI = re.compile(r"(?<=\[\[)[^\[\]|#\n]{1,300}(?=(?:[|#][^\[\]\n]{0,300})?\]\])")
_RELATIVE = re.compile(r"(?<=\]\()(?![a-z]+:|/)[^()#\s]{1,300}\.\w{1,5}(?=[)#])")
_AT = re.compile(r"(?<![\w/])@([\w-]{1,100}(?:/[\w.-]{1,100}){1,5}\.md)")
_BARE = re.compile(r"(?<![\w./-])(?<!\]\()(?<!\[\[)(?<!ref: )[\w-]{1,100}(?:/[\w.-]{0,100}\w){1,5}(?![\w/-])")
_CODE = re.compile(r"(```.*?(?:```|\Z)|`[^`\n]*`)", re.DOTALL)
_ATTACHMENT = re.compile(r"\.(?:png|jpe?g|gif|svg|webp|pdf|mp[34]|canvas)$", re.IGNORECASE)


def target_of(written: str) -> str:
    """The ref that a relation names, or for a wiki link perhaps only its end."""
    target = re.split(r"[|#]", written.strip().strip("@[]"), maxsplit=1)[0].strip("\\ /")
    return target if target.lower().endswith(".md") else f"{target}.md"


def body_links(body: str, ref: str) -> Iterator[str]:
    prose = _CODE.sub("", body)
    yield from (target_of(name) for name in _WIKI.findall(prose) if not _ATTACHMENT.search(name))
    targets = (_joined(ref, link) for link in _RELATIVE.findall(prose) if link.endswith(".md"))
    yield from (target for target in targets if not target.startswith("../"))
    yield from _AT.findall(prose)


def relinked(text: str, was: str, now: str, moved: Lookup, by_name: Lookup = str) -> str:
    """The text of the note that was at one ref and is at another.

    `moved` gives a ref's new one, if it has one, and `by_name` the ref that a wiki link means. A bare path must be the
    very ref, since it may as well be a file of the project's.
    """

    def wiki(link: re.Match[str]) -> str:
        new = moved(by_name(target_of(link[0])) or target_of(link[0]))
        return link[0] if new is None else new.removesuffix(".md")

    def relative(link: re.Match[str]) -> str:
        target = _joined(was, link[0])
        new = moved(target) or target
        return link[0] if new == _joined(now, link[0]) else quote(posixpath.relpath(new, posixpath.dirname(now) or "."))

    def bare(link: re.Match[str]) -> str:
        return moved(link[0]) or link[0]

    def prose(part: str) -> str:
        return _BARE.sub(bare, _RELATIVE.sub(relative, _WIKI.sub(wiki, part)))

    return "".join(part if number % 2 else prose(part) for number, part in enumerate(_CODE.split(text)))


def _joined(ref: str, link: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(ref), unquote(link)))
