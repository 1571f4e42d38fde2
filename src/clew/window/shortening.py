"""Shortening an oversized step around what matters in it."""

import json
import math
from collections import Counter
from typing import Any

from clew.ledger.results import ALARM
from clew.ledger.voices import evidence_in
from clew.trace.records import Short
from clew.trace.refs import short
from clew.trace.step import Call, Step
from clew.window.meter import Meter
from clew.words import lines, terms

EDGE = 6  # lines over which the start's and the end's claim to be shown halves
REACH = 3  # lines around a notable one that are shown for its sake
GAP = "[… lines 99999-99999 …]\n"  # what leaving a gap costs, at most
LONG_ARGUMENT = 200  # characters; shorter ones are names and switches, and stay


def shorten(step: Step, focus: set[str], meter: Meter, room: float) -> Short:
    """The step in about `room` tokens, shared among its text and its calls by their sizes."""
    sizes = [meter.count(text) for text in (step.text, *(call.arguments for call in step.calls))]
    shares = fair_shares(sizes, room)
    calls = zip(step.calls, shares[1:], strict=True)
    arguments = [_shorten_call(call, step.ref, focus, meter, share) for call, share in calls]
    return Short(step.ref, shorten_text(evidence_in(step), step.ref, focus, meter, shares[0]), arguments)


def fair_shares(sizes: list[float], room: float) -> list[float]:
    """Small things whole, and the same room for each large one."""
    left, cap = room, math.inf
    for taken, size in enumerate(sorted(sizes)):
        if size > left / (len(sizes) - taken):
            cap = left / (len(sizes) - taken)
            break
        left -= size
    return [min(size, cap) for size in sizes]


def shorten_text(text: str, ref: str, focus: set[str], meter: Meter, room: float, *, paged: bool = True) -> str:
    if meter.count(text) <= room:
        return text
    rows = list(lines(text))
    hint = f"; write {short(ref)}#L1-40 to see such lines" if paged else ""
    footer = f"[Shortened. The whole is {'entry' if ref.endswith('.md') else 'step'} {short(ref)}{hint}.]"
    gap = meter.count(GAP)
    left = room - meter.count(footer) - gap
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
    shown, after = [], 0
    for i in [*sorted(chosen), len(rows)]:
        if i > after:
            shown.append(f"[… lines {after + 1}-{i} …]")
        shown += rows[i : i + 1]
        after = i + 1
    return "\n".join([*shown, footer])


def _scores(rows: list[str], focus: set[str]) -> list[float]:
    """The two ends, and lines that report trouble or hold the focus's words, unless most lines do."""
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


def _shorten_call(call: Call, ref: str, focus: set[str], meter: Meter, room: float) -> str:
    """Arguments that are JSON stay JSON, as providers parse them."""
    if meter.count(call.arguments) <= room:
        return call.arguments
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return shorten_text(call.arguments, ref, focus, meter, room, paged=False)
    fields: dict[str, Any] = arguments if isinstance(arguments, dict) else {"arguments": arguments}
    texts = [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in fields.values()]
    shares = fair_shares([meter.count(text) for text in texts], room - meter.count(" ".join(fields)))
    for name, text, share in zip(fields, texts, shares, strict=True):
        if len(text) > LONG_ARGUMENT and meter.count(text) > share:
            fields[name] = shorten_text(text, ref, focus, meter, share, paged=False)
    return json.dumps(fields, ensure_ascii=False)
