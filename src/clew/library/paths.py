"""Refs of entries: checking those that are given, and making new ones."""

import re
import unicodedata
from collections.abc import Iterator

from clew.errors import ClewError
from clew.trace.store import RESERVED_ON_WINDOWS

OVERVIEW = "README.md"  # which git's hosts show when a folder is opened
PATH_LIMIT = 400  # characters
NAME_LENGTH = 60  # characters of a name that Clew makes; three bytes each still fit every file system
DEPTHS = (2, 3)  # of the folder of a new entry: domain/topic[/subtopic]
ANY_TOPIC = "general"


def checked_path(path: object) -> str:
    """A ref or a folder with plain slashes, which cannot lead out of the tree. The root is empty."""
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
    """Tells an entry's ref from that of a step, a note or a cut."""
    return re.search(r":(?:note|cut|reminder|item)?\d+(?:#L[\dL-]+)?$", ref) is None


def is_overview(ref: str) -> bool:
    return ref.rpartition("/")[2] == OVERVIEW


def folder_of(ref: str) -> str:
    return ref.rpartition("/")[0]


def overview_of(folder: str) -> str:
    return f"{folder}/{OVERVIEW}" if folder else OVERVIEW


def levels(ref: str) -> Iterator[str]:
    """The folders that hold a ref, from its own up to its domain."""
    while ref := folder_of(ref):
        yield ref


def slug(words: str) -> str:
    """A name that every file system takes and keeps apart from others, in any script."""
    folded = unicodedata.normalize("NFKC", words).lower()
    name = "-".join("".join(c if c == "_" or unicodedata.category(c)[0] in "LNM" else " " for c in folded).split())
    if len(name) > NAME_LENGTH:
        name = name[: NAME_LENGTH + 1].rpartition("-")[0] or name[:NAME_LENGTH]
    return f"{name}-note" if RESERVED_ON_WINDOWS.match(name) else name or "note"


def plain_ref(ref: str) -> str:
    return "/".join(map(slug, ref[:-3].split("/"))) + ".md"


def numbered(ref: str) -> Iterator[str]:
    """The ref, and then those to try if it is taken."""
    yield ref
    for number in range(2, 1_000_000):
        yield f"{ref[:-3]}-{number}.md"
