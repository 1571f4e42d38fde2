"""Rendering HTML: templates, links and Markdown."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from clew.ledger.speakers import evidence_in, voice
from clew.library.refs import names_entry
from clew.store.refs import alias, may_be_alias, run_of, short
from clew.store.step import PROMPT_ROLES, Step
from clew.ui.viewer import charts
from clew.ui.viewer.timeline import mark_of
from clew.words import clip, counted, squeeze

GIST_LENGTH = 220  # characters of a step, in a list


def render(template: str, **values: Any) -> bytes:
    return environment().get_template(f"{template}.html").render(values).encode(errors="replace")


def compile_templates() -> None:
    for name in environment().list_templates():
        environment().get_template(name)


@cache
def environment() -> Environment:
    loader = PackageLoader("clew.ui.viewer")
    made = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    made.auto_reload = False
    made.filters |= {
        "n": _number,
        "signed": partial(_number, spelling="+,.0f"),
        "dollars": partial(_number, spelling="+,.5f"),
        "points": lambda share: _number(share and 100 * share, "+.1f"),
        "percent": lambda share, digits=0: _number(share, f".{digits}%"),
        "brief": _brief,
        "counted": counted,
        "when": _when,
        "clip": clip,
        "with_code": _with_code,
        "short": short,
        "place": lambda ref: ref.rpartition(":")[2],
        "kind": lambda record: type(record).__name__.lower(),
        "mark": mark_of,
        "speaker": _speaker,
        "gist": _gist,
    }
    made.globals |= {"linear": charts.linear, "around": charts.around}
    return made


def _number(value: float | None, spelling: str = ",.0f") -> str:
    return "–" if value is None else format(value, spelling).replace("-", "−")


def _brief(value: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= 0.9995 * size:
            return f"{value / size:.3g}{letter}".replace("-", "−")
    return _number(value)


def _with_code(message: str) -> Markup:
    """Clew's messages set commands in backquotes."""
    parts = enumerate(re.split(r"`([^`\n]+)`", message))
    return Markup("").join(Markup("<code>{}</code>").format(part) if place % 2 else part for place, part in parts)


def _when(time: str) -> str:
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(time).astimezone().strftime("%Y-%m-%d %H:%M")
    return time


def _speaker(step: Step) -> str:
    return "system" if step.role in PROMPT_ROLES else voice(step)


def _gist(step: Step) -> str:
    texts = [evidence_in(step), *(call.text for call in step.calls)]
    return clip(squeeze(" ".join(text[: 4 * GIST_LENGTH] for text in texts)), GIST_LENGTH)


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
