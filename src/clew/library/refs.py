"""Refs of entries, and the links by which one entry names another."""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator
from urllib.parse import quote, unquote

from clew.errors import ClewError
from clew.store.refs import RESERVED_ON_WINDOWS

OVERVIEW = "README.md"  # which git's hosts show when a folder is opened
PATH_LIMIT = 400  # characters
NAME_LENGTH = 60  # characters of a name that Clew makes; three bytes each still fit every file system
DEPTHS = (2, 3)  # of the folder of a new entry: domain/topic[/subtopic]
ANY_TOPIC = "general"


def checked_path(path: object) -> str:
    """Return a ref or a folder with plain slashes, which cannot lead out of the tree. The root is empty."""
    if not isinstance(path, str) or len(path) > PATH_LIMIT or re.search(r"[\x00-\x1f\ud800-\udfff]", path):
        raise ClewError(f"{path!r:.80} is not a path; write one like domain/topic/name.md")
    plain = path.strip().replace("\\", "/")
    parts = [part for part in plain.split("/") if part not in ("", ".")]
    if (parts and plain.startswith(("/", "~"))) or re.match(r"\w:", plain) or any(part[0] == "." for part in parts):
        raise ClewError(f"{path!r} is not a path inside the library; write one like domain/topic/name.md")
    return "/".join(parts)


def checked_ref(path: object) -> str:
    ref = checked_path(path)
    if not ref:
        raise ClewError("the path is empty; write one like domain/topic/name.md")
    return ref if is_markdown(ref) else f"{ref}.md"


def is_markdown(name: str) -> bool:
    return name[-3:].lower() == ".md"


def names_entry(ref: str) -> bool:
    """Return whether a ref is an entry's, and not that of a step, a note or a cut."""
    return re.search(r":(?:note|cut|reminder|item)?\d+(?:#L[\dL-]+)?$", ref) is None


def is_overview(ref: str) -> bool:
    return ref.rpartition("/")[2] == OVERVIEW


def folder_of(ref: str) -> str:
    return ref.rpartition("/")[0]


def overview_of(folder: str) -> str:
    return f"{folder}/{OVERVIEW}" if folder else OVERVIEW


def levels(ref: str) -> Iterator[str]:
    """Yield the folders that hold a ref, from its own up to its domain."""
    while ref := folder_of(ref):
        yield ref


def slug(words: str) -> str:
    """Return a name that every file system takes and keeps apart from others, in any script."""
    folded = unicodedata.normalize("NFKC", words).lower()
    name = "-".join("".join(c if c == "_" or unicodedata.category(c)[0] in "LNM" else " " for c in folded).split())
    if len(name) > NAME_LENGTH:
        name = name[: NAME_LENGTH + 1].rpartition("-")[0] or name[:NAME_LENGTH]
    return f"{name}-note" if RESERVED_ON_WINDOWS.match(name) else name or "note"


def plain_ref(ref: str) -> str:
    return "/".join(map(slug, ref[:-3].split("/"))) + ".md"


def numbered(ref: str) -> Iterator[str]:
    """Yield the ref, and then those to try if it is taken."""
    yield ref
    for number in range(2, 1_000_000):
        yield f"{ref[:-3]}-{number}.md"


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
    """Return the ref that a relation names, or for a wiki link perhaps only its end."""
    target = re.split(r"[|#]", written.strip().strip("@[]"), maxsplit=1)[0].strip("\\ /")
    return target if target.lower().endswith(".md") else f"{target}.md"


def body_links(body: str, ref: str) -> Iterator[str]:
    prose = _CODE.sub("", body)
    yield from (target_of(name) for name in _WIKI.findall(prose) if not _ATTACHMENT.search(name))
    targets = (_joined(ref, link) for link in _RELATIVE.findall(prose) if link.endswith(".md"))
    yield from (target for target in targets if not target.startswith("../"))
    yield from _AT.findall(prose)


def relinked(text: str, was: str, now: str, moved: Lookup, by_name: Lookup = str) -> str:
    """Return the text of a note that was at one ref and is now at another, with its links fixed.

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
