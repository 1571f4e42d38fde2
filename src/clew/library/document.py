"""A Markdown file with front matter, edited a field at a time so that the rest keeps its bytes."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import yaml

from clew.decoding import decoded

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

DEEPEST = 500  # brackets and dashes that libyaml is trusted to nest; far more overflow its stack
MOST_LEVELS = 100  # of a value, which code that calls itself must be able to walk
MOST_GROWTH = 20  # times the text, once its aliases are spelt out; ten lines of them can stand for gigabytes
_FRONT = re.compile(r"(\s*---[ \t]*\n)((?:[^\n]*\n)*?)((?:---|\.\.\.)[ \t]*(?:\n|\Z))")
_KEY = re.compile(r"""["']?([^\s#:"'<=>{-][^:"'\n]*?)["']?[ \t]*:(?:\s|$)""")
_PLAIN_ITEM = re.compile(r"[-*+] [^\W\d_]")


class Block(NamedTuple):
    """A paragraph, an item, a heading or a piece of code, by its lines."""

    kind: Literal["prose", "heading", "code"]
    start: int
    lines: list[str]  # of a heading, its words; of code, those inside its fence
    level: int = 0  # of a heading


class RawField(NamedTuple):
    """A field's lines as another file has them."""

    lines: str


class More(NamedTuple):
    """Items for the end of a list, whose others stay as they were written."""

    items: Sequence[object]


@dataclass(frozen=True)
class Document:
    text: str = ""  # with \n for every line's end
    newline: str = "\n"
    encoding: str = "utf-8"
    mark: bytes = b""
    lossy: bool = False  # some of its bytes could not be read

    @property
    def body(self) -> str:
        return self._parts()[3]

    @property
    def obstacle(self) -> str:
        """The reason why it cannot be edited without harm, if there is one."""
        if self.lossy:
            return "some of it is not Unicode; save it as UTF-8"
        if has_conflict_marks(self.text):
            return "it has git's conflict marks; resolve them"
        head = self._parts()[1]
        first = next((line for line in head.split("\n") if line.strip() and not line.lstrip().startswith("#")), "")
        return "its front matter needs each key at the start of a line" if first and not _KEY.match(first) else ""

    def fields(self) -> tuple[dict[str, Any], str]:
        """Return the front matter with scalars as text, and what is wrong with it. Broken YAML is read key by key."""
        head = self._parts()[1]
        if (whole := _load(head)) is not None:
            return whole, ""
        fields: dict[str, Any] = {}
        broken = []
        for key, block in _keyed_lines(head):
            if key and (found := _load(block)) is None:
                broken.append(key)
                fields[key] = block.partition(":")[2].strip()
            elif key:
                fields |= found or {}
        if any(re.search(r"(?:^|[\s\[,])\*\w", str(fields[key])) for key in broken) and re.search(r"\s&\w", head):
            return fields, "the aliases in its front matter cannot be followed; write the values out"
        fix = f"put the value of {broken[0]} in quotes" if broken else "check its indents"
        return fields, f"its front matter is not valid YAML; {fix}"

    def written(self) -> dict[str, RawField]:
        return {key: RawField(block) for key, block in _keyed_lines(self._parts()[1]) if key}

    def with_body(self, body: str) -> "Document":
        opening, head, closing, old = self._parts()
        gap = old[: len(old) - len(old.lstrip("\n"))]
        front = f"{opening}{head}{closing.rstrip(chr(10))}\n" if opening else ""
        return replace(self, text=front + gap + body.strip("\n") + "\n")

    def with_fields(self, changes: Mapping[str, object]) -> "Document":
        """Set these fields where they stand, or after the others. None removes one."""
        opening, head, closing, body = self._parts()
        keyed = _keyed_lines(head)
        keys = {key for key, _ in keyed}
        kept = (_dump(key, changes[key], block) if key in changes else block for key, block in keyed)
        added = (_dump(key, value, "") for key, value in changes.items() if key not in keys)
        head, fence = "".join([*kept, *added]), "---\n"
        return replace(self, text=f"{opening or fence}{head}{closing or fence}{body}" if head else body)

    def encode(self) -> bytes:
        text = self.text.replace("\n", self.newline)
        try:
            return self.mark + text.encode(self.encoding)
        except UnicodeError:
            return text.encode(errors="replace")

    def _parts(self) -> tuple[str, str, str, str]:
        found = _FRONT.match(self.text)
        # Between two rules with no key at all, there is only text.
        if found and (not found[2].strip() or any(_KEY.match(line.lstrip(" {")) for line in found[2].split("\n"))):
            return found[1], found[2], found[3], self.text[found.end() :]
        return "", "", "", self.text


def decode(data: bytes) -> Document:
    text, encoding, mark, lossy = decoded(data)
    if re.match(r"[^\r\n]*\r(?!\n)", text) and text.count("\r") > text.count("\n"):  # else a CR is part of a line
        return Document(re.sub(r"\r\n?", "\n", text), "\r", encoding, mark, lossy)
    newline = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    return Document(text.replace("\r\n", "\n"), newline, encoding, mark, lossy)


def blocks(body: str) -> list[Block]:
    """Return the blocks of a Markdown text in order. No line is lost: one that the parser passes over is prose."""
    rows, found, at = body.split("\n"), [], 0
    # The parser takes long over each item of a list, so it is not shown those that cannot change what it finds.
    plain = [False, *(bool(_PLAIN_ITEM.match(row)) for row in rows), False]
    hidden = {number for number in range(len(rows)) if plain[number] and plain[number + 1] and plain[number + 2]}
    shown = "\n".join("" if number in hidden else row for number, row in enumerate(rows))
    tokens = _parser().parse(shown.replace("\r", " "))  # a CR is part of a line here
    for token, following in pairwise([*tokens, *tokens[:1]]):
        if token.map is None or token.type not in ("heading_open", "paragraph_open", "fence", "code_block"):
            continue
        start, end = token.map
        found += [Block("prose", number, [rows[number]]) for number in range(at, start)]
        if token.type == "heading_open":
            found.append(Block("heading", start, [following.content], int(token.tag[1])))
        elif token.type == "paragraph_open":
            found.append(Block("prose", start, rows[start:end]))
        else:
            code = enumerate(token.content.split("\n"), start + (token.type == "fence"))
            found.append(Block("code", start, [rows[n] if n in hidden and n < end else line for n, line in code]))
        at = end
    found += [Block("prose", number, [rows[number]]) for number in range(at, len(rows))]
    return [block for block in found if block.kind != "prose" or block.lines[0].strip()]


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # it takes as long to load as the rest of the library

    return MarkdownIt().disable(["inline", "html_block", "reference"])


def has_conflict_marks(text: str) -> bool:
    return "\n<<<<<<< " in f"\n{text}"


def _keyed_lines(head: str) -> list[tuple[str, str]]:
    """Return each top-level key with its lines. The comments and blank lines between them have no key."""
    keyed: list[tuple[str, list[str]]] = [("", [])]
    between: list[str] = []
    for line in head.split("\n")[:-1]:
        if key := _KEY.match(line):
            keyed += [("", between), (key[1], [line])]
            between = []
        elif line.startswith("#") or not line.strip():
            between.append(line)
        else:
            keyed[-1][1].extend([*between, line])
            between = []
    return [(key, "\n".join(lines) + "\n") for key, lines in [*keyed, ("", between)] if lines]


def _load(text: str) -> dict[str, Any] | None:
    shallow = sum(map(text.count, ("[", "{", "- -", "? "))) < DEEPEST
    if not shallow and max(accumulate((mark in "[{") - (mark in "]}") for mark in text)) >= DEEPEST:
        return None  # the other parser would fail too, but only after seconds
    try:
        found = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader) if shallow else yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        return None
    if not _fits(found, MOST_GROWTH * (len(text) + 1)):
        return None
    return found if isinstance(found, dict) else None if found else {}


def _fits(value: object, room: int) -> bool:
    """Return whether a value is that small and shallow with its aliases spelt out. It looks no further than that."""
    level = [value]
    for _ in range(MOST_LEVELS):
        below: list[object] = []
        for one in level:
            room -= len(one) if isinstance(one, str | list | dict) else 0
            if room < 0:
                return False
            below += [*one, *one.values()] if isinstance(one, dict) else one if isinstance(one, list) else []
        if not (level := below):
            return True
    return False


class _Dumper(yaml.SafeDumper):
    """Dates stand without quotes, as a person would write them."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        return self.DEFAULT_SCALAR_TAG if tag.endswith(":timestamp") else tag


def _dump(key: str, value: object, old: str) -> str:
    match value:
        case None:
            return ""
        case RawField():
            return value.lines
        case More() if listed := re.match(r"[^\n]*:[ \t]*\n( *)- ", old):
            return old + textwrap.indent(_yaml(list(value.items)), listed[1])
        case More():
            known = (_load(old) or {}).get(key) or []
            value = [*(known if isinstance(known, list) else [known]), *value.items]
    return _yaml({key: value})


def _yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=1_000_000)
