"""Keeping a note's links true when it and the notes that it names change places."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from urllib.parse import quote, unquote

from clew.curation.importing.finding import CONTEXT, DERIVED, INDEX
from clew.library.document import Document
from clew.library.links import target_of
from clew.library.paths import folder_of, slug

_LINK = re.compile(
    r"""(?s:```.*?(?:```|\Z)) | `[^`\n]*`  # code holds no links
    | \[\[ (?P<wiki>[^\[\]|\#\n]{1,300}?) (?P<heading>\#[^\[\]|\n]{0,300}?)? (?P<alias>\\?\|[^\[\]\n]{0,300})? \]\]
    | (?P<opening>\]\( | ^\[[^\]\n]{1,100}\]:[ ]) (?![a-z]+:)
      (?: <(?P<angled>[^<>\#\n]{1,300}) (?P<part>\#[^<>\n]{0,300})?>
        | (?P<plain>(?:[^()\#\s]|\([^()\s]{0,50}\)){1,300}) )
    | (?<![\w/]) @(?P<at>[\w-]{1,100}(?:/[\w.-]{1,100}){1,8}\.md)""",
    re.VERBOSE | re.MULTILINE,
)
_RELATIONS = re.compile(r"^(?:related|relations):.*(?:\n(?:[ \t]|- ).*)*", re.MULTILINE)
# One value of those fields, in whichever of YAML's styles, unless it is a wiki link.
_STATED = re.compile(
    r"""(?:(?<=[:,-] )|(?<=[\[,"']))(?<!\[\[)@?\w[^\n\[\],:"'|#]{0,300}(?<! )(?= *(?:[\],"']|$))""", re.MULTILINE
)


def name_of(path: str) -> str:
    """What a wiki link needs to say, if no other note has it."""
    return slug(posixpath.splitext(posixpath.basename(path))[0])


class Targets:
    """The entry of each source, found as the source's own tools would find it."""

    def __init__(self) -> None:
        self._refs: dict[str, str] = {}
        self._named: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._aliases: dict[tuple[str, str], str] = {}

    def add(self, source: str, ref: str, aliases: Iterable[str] = ()) -> None:
        root = source.partition("/")[0]
        self._refs[source] = ref
        self._named[root, name_of(source)].append(source)
        self._aliases |= {(root, slug(alias)): ref for alias in aliases}

    def at(self, source: str, path: str, *, from_root: bool = False) -> str | None:
        """A path from the note, or from the root of its tree. A derived file stands for what it was derived from."""
        starts = [folder_of(source), source.partition("/")[0]]
        for start in reversed(starts) if from_root or path.startswith("/") else starts:
            target = posixpath.normpath(f"{start}/{path}")
            origins = [target.replace(end, ".md") for end in DERIVED] + [target.replace(INDEX, CONTEXT)]
            if ref := next(filter(None, map(self._refs.get, [target, f"{target}.md", *origins])), None):
                return ref
        return None

    def named(self, source: str, target: str) -> str | None:
        """By its path, else by the end of it in any case, else by a name in its front matter."""
        if ref := self.at(source, target, from_root="/" in target):
            return ref
        key, end = (source.partition("/")[0], name_of(target)), f"/{target[:-3]}".casefold()
        fitting = [path for path in self._named.get(key, ()) if posixpath.splitext(path)[0].casefold().endswith(end)]
        nearest = min(fitting, key=lambda path: (folder_of(path) != folder_of(source), path.count("/")), default=None)
        return self._refs[nearest] if nearest else None if "/" in target else self._aliases.get(key)


def relinked(
    document: Document, source: str, ref: str, targets: Targets, resolves: Callable[[str, str], bool]
) -> Document:
    """Only what would lead astray is rewritten. `resolves` says whether the library takes a target for a ref."""

    def moved(written: str) -> str | None:
        new = targets.named(source, target := target_of(written))
        return None if new is None or resolves(target, new) else new

    def link(found: re.Match[str]) -> str:
        if found["wiki"] and (new := moved(found["wiki"])):
            # The reader still sees the same words. In a table, a bare bar would end the cell.
            line = found.string[found.string.rfind("\n", 0, found.start()) + 1 : found.start()]
            bar = "\\|" if line.lstrip().startswith("|") else "|"
            return f"[[{new[:-3]}{found['heading'] or ''}{found['alias'] or bar + found['wiki']}]]"
        if found["at"] and (new := moved(found["at"])):
            return f"@{new}"
        if path := unquote(found["angled"] or found["plain"] or ""):
            new = targets.at(source, path) or (targets.named(source, path) if path.endswith(".md") else None)
            if new and (found["angled"] or new != posixpath.normpath(f"{folder_of(ref)}/{path}")):
                relative = quote(posixpath.relpath(new, folder_of(ref)))
                return found["opening"] + relative + quote(found["part"] or "", "#%")
        return found[0]

    def stated(block: re.Match[str]) -> str:
        return _STATED.sub(lambda value: moved(value[0]) or value[0], block[0])

    document = replace(document, text=_LINK.sub(link, document.text))
    head = document.text.removesuffix(document.body)
    return replace(document, text=_RELATIONS.sub(stated, head) + document.body)
