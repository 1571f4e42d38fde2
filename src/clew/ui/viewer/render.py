"""Rendering HTML: templates and their filters, links, Markdown, charts, and reports as single files.

Charts are laid out in percent of their width and height, so that they stretch and their text does not.
"""

import base64
import hashlib
import math
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlencode
from weakref import WeakKeyDictionary

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape

from clew.ledger.speakers import evidence_in, voice
from clew.library.refs import names_entry, target_of
from clew.store.refs import alias, may_be_alias, run_of, short
from clew.store.step import PROMPT_ROLES, Step
from clew.ui.viewer.timeline import Timeline, event_of, total
from clew.words import clip, counted, squeeze

COLUMNS = 500  # of a line; about as many as a wide page can tell apart
LINEAR_UP_TO = 8  # windows of history; with more, what was sent would lie flat along the bottom
Scale = Callable[[float], float]
Point = tuple[float, float]

GIST_LENGTH = 220  # characters of a step, in a list
RUNS_WRITTEN = 10  # the longest of a replay, whose file holds all of their steps
_PLACE = r":(?:cut|note|reminder|item)?\d{1,9}\b"
_MAY_HOLD_REF = re.compile(r":[a-z]{0,8}\d|\.md[\]#]")  # most texts have none, and this is far quicker to find
_REF = re.compile(rf"(?<![\w./-])[\w.-]{{1,200}}{_PLACE}|(?<=\[)[^\[\]\n]{{1,300}}(?:\.md|{_PLACE})(?=[\]#])")
_WIKI_LINK = re.compile(r"\[\[([^\[\]\n]{1,300})\]\]")
_COMMENT = re.compile(r"^<!--[^\n]{0,300}-->$", re.MULTILINE)
_EXTERNAL = re.compile(r"https?://|mailto:", re.IGNORECASE)


class Axis(NamedTuple):
    at: Scale
    ticks: list[float]


class RunChart(NamedTuple):
    x: Axis  # steps, from 0
    y: Axis  # tokens
    is_logarithmic: bool
    history: str  # the points of a line
    sent: str
    window: int | None
    marks: dict[str, list[list[int]]]  # the steps with each kind of event, in groups that are drawn as one dot


class FrontierChart(NamedTuple):
    x: Axis  # cost
    y: Axis  # quality
    stairs: str  # the points of the frontier's line


_drawn: WeakKeyDictionary[Timeline, tuple[int, RunChart | None]] = WeakKeyDictionary()  # each for a size of its run


def run_chart(timeline: Timeline) -> RunChart | None:
    """Return the chart of a run's history against what was sent; None if it has too few requests."""
    if (size := timeline.trace.size) != (drawn := _drawn.get(timeline, (0, None)))[0]:
        drawn = _drawn[timeline] = size, _draw(timeline) if len(timeline.moments) > 1 else None
    return drawn[1]


def frontier_chart(points: Sequence[Point], frontier: Sequence[Point]) -> FrontierChart:
    costs, qualities = around(cost for cost, _ in points), around((quality for _, quality in points), 0.12)
    x, y = linear(*costs), linear(*reversed(qualities))
    steps = zip(frontier, [*(x(cost) for cost, _ in frontier[1:]), 100], strict=True)
    stairs = " ".join(f"{x(cost)},{y(quality)} {end},{y(quality)}" for (cost, quality), end in steps)
    return FrontierChart(Axis(x, _round_values(*costs)), Axis(y, _round_values(*qualities)), stairs)


def linear(start: float, end: float) -> Scale:
    return lambda value: round(100 * (value - start) / (end - start), 2) if end != start else 50


def around(values: Iterable[float], margin: float = 0.08) -> tuple[float, float]:
    """Return the ends of an axis that leaves a margin beside these values."""
    ordered = sorted(values)
    gap = margin * ((ordered[-1] - ordered[0]) or abs(ordered[0]) or 1)
    return ordered[0] - gap, ordered[-1] + gap


def _draw(timeline: Timeline) -> RunChart:
    moments, steps = list(timeline.moments), len(timeline.steps)
    history = [(moment.at, moment.history) for moment in moments]
    sent = [(moment.at, moment.request.sent) for moment in moments if moment.request]
    top = max(1, *(tokens for _, tokens in history + sent))
    window = next((moment.request.window for moment in reversed(moments) if moment.request), None)
    window = window if window and window < 2 * top else None  # far above the run, it would only flatten it
    most_sent = max((tokens for _, tokens in sent), default=top)
    if is_logarithmic := top > LINEAR_UP_TO * max(most_sent, 1):
        low, high = math.floor(math.log10(max(most_sent, 80) / 8)), math.log10(top) + 0.1
        scale, powers = linear(high, low), [10.0**power for power in range(low, math.floor(high) + 1)]
        y = Axis(lambda value: min(scale(math.log10(max(value, 1))), 100), powers)
    else:
        high = 1.06 * max(top, window or 0)
        y = Axis(linear(high, 0), _round_values(0, high))
    x = Axis(linear(0, steps - 1), [number - 1 for number in _round_values(1, steps) if number.is_integer()])
    marks = {
        mark: [list(group) for _, group in groupby(places, lambda place: int(x.at(place)))]
        for mark, places in timeline.marks.items()
    }
    return RunChart(x, y, is_logarithmic, _line(history, x.at, y.at), _line(sent, x.at, y.at), window, marks)


def _round_values(low: float, high: float, most: int = 5) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(max(high - low, 1e-9) / most))
    step = next(unit * times for times in (1, 2, 5, 10) if (high - low) / (unit * times) <= most)
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _line(points: Iterable[Point], x: Scale, y: Scale) -> str:
    """Return a line's points. Each column keeps its highest and lowest, so that no peak or cut is smoothed away."""
    columns = (list(column) for _, column in groupby(points, lambda point: int(x(point[0]) * COLUMNS / 100)))
    ends = (sorted({pick(column, key=lambda point: point[1]) for pick in (min, max)}) for column in columns)
    return " ".join(f"{max(x(at), 0)},{y(tokens)}" for pair in ends for at, tokens in pair)


def render(template: str, **values: Any) -> bytes:
    return _environment().get_template(f"{template}.html").render(values).encode(errors="replace")


def compile_templates() -> None:
    for name in _environment().list_templates():
        _environment().get_template(name)


@cache
def asset(name: str) -> bytes:
    return files("clew.ui.viewer").joinpath("static", name).read_bytes()


def write_file(path: Path, template: str, refs: Collection[str] = (), **values: Any) -> None:
    """Write a page as one file to share, with no script and nothing to fetch. `refs` are those that it holds."""
    style = asset("clew.css")
    digest = base64.b64encode(hashlib.sha256(style).digest()).decode()
    path.write_bytes(render(template, links=Anchors(refs), style=Markup(style.decode()), style_digest=digest, **values))


def write_replay(path: Path, timelines: Sequence[tuple[str, Timeline]], window: int, policy: str) -> None:
    """Write a replay's report. Each timeline comes with the name of its recording."""
    runs = sorted(timelines, key=lambda pair: -pair[1].billing.bill.whole)
    refs = [ref for _, timeline in runs[:RUNS_WRITTEN] for ref in timeline.places]
    bill = total(timeline.billing.bill for _, timeline in runs)
    write_file(path, "replay_file", refs, runs=runs, written=RUNS_WRITTEN, bill=bill, window=window, policy=policy)


def address(page: str, /, **fields: object) -> str:
    """Return a page's relative address. Every page lies at one level."""
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return f"./{page}{'?' * bool(given)}{urlencode(given, errors='replace', safe=':/')}"


class Links:
    """Links between the served pages."""

    to = staticmethod(address)

    def __init__(self, has_run: Callable[[str], bool]) -> None:
        self._has_run = has_run

    def ref(self, ref: str) -> str | None:
        """Return a ref's address; None for what is not in this store, such as a file, a port or a teammate's step."""
        if names_entry(ref) and "://" not in ref:
            return address("entry", ref=ref)
        run = run_of(ref := ref.partition("#L")[0])
        return address("step", ref=ref) if run and (may_be_alias(run) or self._has_run(run)) else None

    def within(self, text: str) -> Markup:
        """Escape a text, and turn its refs into links."""
        parts, end = [], 0
        for found in _REF.finditer(text) if _MAY_HOLD_REF.search(text) else ():
            if target := self.ref(found[0]):
                parts += [escape(text[end : found.start()]), Markup('<a href="{}">{}</a>').format(target, found[0])]
                end = found.end()
        return Markup("").join([*parts, escape(text[end:])])


class Anchors(Links):
    """Links within one file, which holds these refs and no other page."""

    def __init__(self, refs: Collection[str]) -> None:
        self._refs = {name: ref for ref in refs for name in (ref, ref.replace(run_of(ref), alias(run_of(ref)), 1))}

    def ref(self, ref: str) -> str | None:
        return f"#{self._refs[ref]}" if ref in self._refs else None


def markdown(text: str, ref: str, links: Links) -> Markup:
    """Render an entry as HTML that runs nothing and fetches nothing: raw HTML is escaped, and images are not loaded."""
    parser = MarkdownIt("js-default")
    tokens = parser.parse(_COMMENT.sub("", text))
    for token in tokens:
        token.attrs.pop("style", None)  # a column's alignment; the pages allow no inline style
        if token.type.startswith("heading"):  # one level down, under the page's own
            token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"
    return Markup(_EntryRenderer(ref, links).render(tokens, parser.options, {}))


class _EntryRenderer(RendererHTML):
    """Each public method renders the tokens of its name."""

    def __init__(self, ref: str, links: Links) -> None:
        super().__init__()
        self._ref, self._links, self._in_link = ref, links, False

    def image(self, tokens: Sequence[Token], idx: int, options: object, env: object) -> str:
        name, source = escape(tokens[idx].content), escape(tokens[idx].attrs["src"])
        return f'<span class="image">image: {name} <code>{source}</code></span>'

    def link_open(self, tokens: Sequence[Token], idx: int, options: object, env: object) -> str:
        target, self._in_link = str(tokens[idx].attrs["href"]), True
        if _EXTERNAL.match(target):
            return f'<a href="{escape(target)}" title="{escape(target)}" rel="noopener noreferrer" class="outside">'
        path = unquote(target.partition("#")[0])
        ref = posixpath.normpath(posixpath.join(posixpath.dirname(self._ref), path))
        return f'<a href="{escape(address("entry", ref=ref))}">' if path.endswith(".md") else "<a>"

    def link_close(self, tokens: Sequence[Token], idx: int, options: object, env: object) -> str:
        self._in_link = False
        return "</a>"

    def text(self, tokens: Sequence[Token], idx: int, options: object, env: object) -> str:
        if self._in_link:
            return str(escape(tokens[idx].content))
        parts = enumerate(_WIKI_LINK.split(tokens[idx].content))
        return "".join(_wiki_link(part) if place % 2 else self._links.within(part) for place, part in parts)


def _wiki_link(name: str) -> str:
    return f'<a href="{escape(address("entry", ref=target_of(name)))}">{escape(name.rpartition("|")[2])}</a>'


@cache
def _environment() -> Environment:
    loader = PackageLoader("clew.ui.viewer")
    made = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    made.auto_reload = False
    made.filters |= {
        "n": _number,
        "signed": partial(_number, spec="+,.0f"),
        "dollars": partial(_number, spec="+,.5f"),
        "points": lambda share: _number(share and 100 * share, "+.1f"),
        "percent": lambda share, digits=0: _number(share, f".{digits}%"),
        "brief": _short_number,
        "counted": counted,
        "when": _local_time,
        "clip": clip,
        "with_code": _with_code,
        "short": short,
        "place": lambda ref: ref.rpartition(":")[2],
        "kind": lambda record: record.__struct_config__.tag,
        "mark": event_of,
        "speaker": lambda step: "system" if step.role in PROMPT_ROLES else voice(step),
        "gist": _gist,
        "chart": run_chart,
    }
    made.globals |= {"linear": linear, "around": around}
    return made


def _number(value: float | None, spec: str = ",.0f") -> str:
    return "–" if value is None else format(value, spec).replace("-", "−")


def _short_number(value: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= 0.9995 * size:
            return _number(value / size, ".3g") + letter
    return _number(value)


def _with_code(message: str) -> Markup:
    """Show as code the commands that Clew's messages put in backquotes."""
    parts = enumerate(re.split(r"`([^`\n]+)`", message))
    return Markup("").join(Markup("<code>{}</code>").format(part) if place % 2 else part for place, part in parts)


def _local_time(time: str) -> str:
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(time).astimezone().strftime("%Y-%m-%d %H:%M")
    return time


def _gist(step: Step) -> str:
    texts = [evidence_in(step), *(call.text for call in step.calls)]
    return clip(squeeze(" ".join(text[: 4 * GIST_LENGTH] for text in texts)), GIST_LENGTH)
