"""Addresses, and turning the refs in a text into links. Every page lies at one level, so all are relative."""

import re
from collections.abc import Callable, Collection
from urllib.parse import urlencode

from markupsafe import Markup, escape

from clew.library.paths import names_entry
from clew.trace.refs import alias, may_be_alias, run_of

_PLACE = r":(?:cut|note|reminder|item)?\d{1,9}\b"
_MAY_HOLD_ONE = re.compile(r":[a-z]{0,8}\d|\.md[\]#]")  # most texts have none, and this is far quicker to find
_REF = re.compile(rf"(?<![\w./-])[\w.-]{{1,200}}{_PLACE}|(?<=\[)[^\[\]\n]{{1,300}}(?:\.md|{_PLACE})(?=[\]#])")


def address(page: str, /, **fields: object) -> str:
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return f"./{page}{'?' * bool(given)}{urlencode(given, errors='replace', safe=':/')}"


class Links:
    """Within the served pages."""

    def __init__(self, has_run: Callable[[str], bool]) -> None:
        self._has_run = has_run

    def to(self, page: str, /, **fields: object) -> str | None:
        return address(page, **fields)

    def ref(self, ref: str) -> str | None:
        """None for what is not in this store, such as a file, a port or a teammate's step."""
        if names_entry(ref) and "://" not in ref:
            return address("entry", ref=ref)
        run = run_of(ref := ref.partition("#L")[0])
        return address("step", ref=ref) if run and (may_be_alias(run) or self._has_run(run)) else None

    def within(self, text: str) -> Markup:
        """The text as text, with its refs as links."""
        parts, end = [], 0
        for found in _REF.finditer(text) if _MAY_HOLD_ONE.search(text) else ():
            if target := self.ref(found[0]):
                parts += [escape(text[end : found.start()]), Markup('<a href="{}">{}</a>').format(target, found[0])]
                end = found.end()
        return Markup("").join([*parts, escape(text[end:])])


class Anchors(Links):
    """Within one file, which holds these refs and no other page."""

    def __init__(self, refs: Collection[str]) -> None:
        self._refs = {name: ref for ref in refs for name in (ref, ref.replace(run_of(ref), alias(run_of(ref)), 1))}

    def to(self, page: str, /, **fields: object) -> None:
        return None

    def ref(self, ref: str) -> str | None:
        return f"#{self._refs[ref]}" if ref in self._refs else None
