"""Shorten an oversized step around what matters in it.

The model reads the caller's own words, and the disk holds only masked ones. So a short form is stored as masked lines,
with an outline by which the same lines are taken from the caller's message at each request.
"""

import json
import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from clew.decoding import load_json
from clew.ledger.results import ALARM
from clew.ledger.speakers import evidence_in
from clew.store.records import Outline, Short
from clew.store.refs import short
from clew.store.step import Call, Step
from clew.window.meter import Meter
from clew.words import encodable, lines, terms

EDGE = 6  # lines over which the start's and the end's claim to be shown halves
REACH = 3  # lines around a notable one that are shown for its sake
GAP = "[… lines 99999-99999 …]\n"  # what leaving a gap costs, at most
TEXT = "text"  # the name of a step's own text, beside those of its calls
LONG_ARGUMENT = 200  # characters; shorter ones are names and switches, and stay


def shorten(step: Step, given: Step, focus: set[str], meter: Meter, room: float) -> Short:
    """Return the step in about `room` tokens, shared among its text and its calls by their sizes.

    Args:
        step: As it is stored, with secrets masked.
        given: The same in the caller's own words, which are what the model will read.
    """
    stored, originals = _texts(step), _texts(given)
    texts: dict[str, str] = {}
    outlines: dict[str, Outline] = {}
    for name, share in _rooms(given, meter, room).items():
        rows, kept = list(lines(originals[name])), list(lines(stored.get(name, "")))
        footer, places = _footer(step.ref, paged=name == TEXT), _places(rows, kept)
        chosen = _chosen(rows, focus, meter, share - meter.count(footer))
        outlines[name] = _outline(chosen, places, footer)
        shown = sorted({places[i] for i in chosen if kept})
        texts[name] = _written(_outline(shown, range(len(kept)), footer), kept)
    is_masked = stored != originals or step.calls != given.calls
    return replace(_with_texts(step, texts), outlines=outlines if is_masked else None)


def unmasked(short: Short, given: Step) -> Short:
    """Return a stored short form as it is sent: the same lines, in the caller's own words."""
    originals, outlines = _texts(given), short.outlines or {}
    texts = {name: _written(outline, list(lines(originals.get(name, "")))) for name, outline in outlines.items()}
    return replace(_with_texts(given, texts), step=short.step)


def fair_shares(sizes: list[float], room: float) -> list[float]:
    """Share out room: small things whole, and the same room for each large one."""
    left, cap = room, math.inf
    for taken, size in enumerate(sorted(sizes)):
        if size > left / (len(sizes) - taken):
            cap = left / (len(sizes) - taken)
            break
        left -= size
    return [min(size, cap) for size in sizes]


def shorten_text(text: str, ref: str, focus: set[str], meter: Meter, room: float) -> str:
    if meter.count(text) <= room:
        return text
    rows, footer = list(lines(text)), _footer(ref, paged=True)
    return _written(_outline(_chosen(rows, focus, meter, room - meter.count(footer)), range(len(rows)), footer), rows)


def _footer(ref: str, *, paged: bool) -> str:
    hint = f"; write {short(ref)}#L1-40 to see such lines" if paged else ""
    return f"[Shortened. The whole is {'entry' if ref.endswith('.md') else 'step'} {short(ref)}{hint}.]"


def _chosen(rows: list[str], focus: set[str], meter: Meter, room: float) -> list[int]:
    gap = meter.count(GAP)
    left = room - gap
    chosen: set[int] = set()
    scores = _scores(rows, focus)
    for i in sorted(range(len(rows)), key=lambda i: -scores[i]):
        if left < 1:
            break
        joins = (i == 0 or i - 1 in chosen) + (i == len(rows) - 1 or i + 1 in chosen)
        cost = meter.count(rows[i] + "\n") + gap * (1 - joins)
        if cost <= left:
            chosen.add(i)
            left -= cost
        elif left < 4 * gap:
            break
    return sorted(chosen)


def _outline(chosen: list[int], places: Sequence[int], footer: str) -> Outline:
    """Return the chosen rows and the gaps between them. A gap is numbered by the stored text, which a ref opens."""
    outline: Outline = []
    after = 0
    for i in [*chosen, len(places)]:
        if i > after:
            outline.append(f"[… lines {places[after] + 1}-{places[i - 1] + 1} …]")
        outline += [i] * (i < len(places))
        after = i + 1
    return [*outline, footer]


def _written(outline: Outline, rows: list[str]) -> str:
    return "\n".join(one if isinstance(one, str) else "".join(rows[one : one + 1]) for one in outline)


def _places(rows: list[str], stored: list[str]) -> Sequence[int]:
    """Return where each row lies among the stored ones, which masking has changed, joined or wrapped differently."""
    if len(rows) == len(stored):
        return range(len(rows))
    where: defaultdict[str, deque[int]] = defaultdict(deque)
    for place, row in enumerate(stored):
        where[row].append(place)
    sure = {row for row, count in Counter(rows).items() if count == len(where[row])}
    places = [-1]
    for row in rows:
        places.append(where[row].popleft() if row in sure else places[-1] + 1)
    # A key of many lines is one stored line, so what was counted past the next sure row is taken back.
    limit = len(stored) - 1
    for i in reversed(range(len(rows))):
        places[i + 1] = max(min(places[i + 1], limit), 0)
        limit = places[i + 1] - (rows[i] in sure)
    return places[1:]


def _scores(rows: list[str], focus: set[str]) -> list[float]:
    """Score each row: the two ends, and rows that report trouble or hold the focus's words, unless most rows do."""
    marks = [focus.intersection(terms(row)) | ({"!"} if ALARM.search(row) else set()) for row in rows]
    counts = Counter(mark for found in marks for mark in found)
    worth = {mark: (3 if mark == "!" else 1) / math.sqrt(count) for mark, count in counts.items()}
    notable = [math.fsum(worth[mark] for mark in found) for found in marks]
    scores = [3 / (1 + i / EDGE) + 2 / (1 + (len(rows) - 1 - i) / EDGE * 2) for i in range(len(rows))]
    for i, value in enumerate(notable):
        if value:
            for near in range(max(i - REACH, 0), min(i + REACH + 1, len(rows))):
                scores[near] = max(scores[near], value / (1 + abs(near - i) / 2))
    return scores


def _texts(step: Step) -> dict[str, str]:
    """Return what may be shortened, by name: the text, and each call's fields, or else its arguments as one text."""
    texts = {TEXT: evidence_in(step)}
    for number, call in enumerate(step.calls):
        fields = _fields(call)
        for at, value in enumerate([call.arguments] if fields is None else fields.values()):
            texts[f"{number}.{at}"] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return texts


def _rooms(step: Step, meter: Meter, room: float) -> dict[str, float]:
    """Return the tokens for each of the step's texts that cannot stay whole."""
    texts = _texts(step)
    sizes = [meter.count(text) for text in (step.text, *(call.arguments for call in step.calls))]
    own, *shares = fair_shares(sizes, room)
    rooms = {TEXT: own}
    for number, (call, size, share) in enumerate(zip(step.calls, sizes[1:], shares, strict=True)):
        if size > share:
            names = [name for name in texts if name.startswith(f"{number}.")]
            left = share - meter.count(" ".join(_fields(call) or ()))
            each = zip(names, fair_shares([meter.count(texts[name]) for name in names], left), strict=True)
            rooms |= {name: part for name, part in each if len(texts[name]) > LONG_ARGUMENT}
    return {name: part for name, part in rooms.items() if meter.count(texts[name]) > part}


def _with_texts(step: Step, texts: dict[str, str]) -> Short:
    """Return the step with these of its texts replaced. Arguments that are JSON stay JSON, as providers parse them."""
    arguments = []
    for number, call in enumerate(step.calls):
        if (fields := _fields(call)) is None:
            arguments.append(texts.get(f"{number}.0", call.arguments))
        else:
            new = {name: texts.get(f"{number}.{at}", value) for at, (name, value) in enumerate(fields.items())}
            is_rewritten = new != fields or "\\u" in call.arguments  # such escapes take several times the room
            arguments.append(encodable(json.dumps(new, ensure_ascii=False)) if is_rewritten else call.arguments)
    return Short(step.ref, texts[TEXT] if TEXT in texts else evidence_in(step), arguments)


def _fields(call: Call) -> dict[str, Any] | None:
    try:
        arguments = load_json(call.arguments)
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else {"arguments": arguments}
