"""The templates, and the ways in which they spell numbers, times and steps."""

import re
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from clew.ledger.voices import evidence_in, voice
from clew.trace.refs import short
from clew.trace.step import PROMPT_ROLES, Step
from clew.web import charts
from clew.web.following.timeline import mark_of
from clew.words import clip, counted, squeeze

GIST_LENGTH = 220  # characters of a step, in a list


def render(template: str, **values: Any) -> bytes:
    return environment().get_template(f"{template}.html").render(values).encode(errors="replace")


def compile_templates() -> None:
    for name in environment().list_templates():
        environment().get_template(name)


@cache
def environment() -> Environment:
    loader = PackageLoader("clew.web")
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
