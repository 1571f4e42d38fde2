"""Compiling the ledger for a cut: the core first, then the policy's choices while they fit."""

import heapq
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from clew.errors import ClewError
from clew.ledger.ledger import Ledger
from clew.ledger.observation import Observation
from clew.trace.records import Kept
from clew.trace.refs import short
from clew.window import core
from clew.window.harness import harness_of
from clew.window.layout import Layout
from clew.window.meter import Meter
from clew.window.page import MISSES, Page
from clew.window.policy import Choice, Policy, Scene
from clew.window.recalling import Recaller
from clew.words import names, terms

NAMES_OFFERED = 400  # the most used; a ledger has room for a few hundred at most
OLD_STATEMENTS_OFFERED = 60  # beyond the latest, those nearest to the recent steps
GIST = 300  # characters of the latest words, whose meaning is compared with the cut steps'


class Compiled(NamedTuple):
    text: str
    kept: list[Kept]
    left_out: int = 0  # observations that were offered
    passed_over: tuple[Kept, ...] = ()


def compile_ledger(layout: Layout, recaller: Recaller, policy: Policy, meter: Meter, room: float) -> Compiled:
    past, recent = recaller.past, layout.recent_text()
    ledger, position = past.ledger, past.length - 1
    if layout.first == layout.head:
        return Compiled("", [])
    oldest = next(step for step in recaller.trace.order if step.ref not in layout.whole)
    harness, newest = harness_of(policy), layout.steps[layout.first - 1]
    opening = f"Steps {short(oldest.ref)} to {short(newest.ref)} were cut to fit the window. {harness.prompts.ledger}"
    page = Page(ledger, meter, opening, core.status(ledger, position))
    if page.tokens > room:
        return Compiled("", [])

    def is_cut(item: Observation) -> bool:
        return item.ref not in layout.whole

    core.add_asks(page, ledger, is_cut, room)
    # The status does not count: a bare file name does not show how the file was made or run.
    visible = names(f"{layout.task_text()}\n{recent}\n{page.text(status=False)}")
    use = {name: weight for name, weight in ledger.uses.weights(position).items() if name not in visible}
    offered = _offer(ledger, use, recent, is_cut)
    characters = int((room - page.tokens) * len(page.text()) / meter.count(page.text()))
    nearest, rarity = _nearest(layout, recaller), cache(past.index.rarity)
    scene = Scene(layout.task_text(), recent, offered, position, characters, use, rarity, nearest, harness.settings)
    misses = 0
    for choice in policy.rank(scene):
        if not isinstance(choice, Choice):
            raise ClewError(f"{type(policy).__name__}.rank must give Choice objects, not {type(choice).__name__}")
        misses = 0 if page.add(choice, room) else misses + 1
        if misses == MISSES:
            break
    left_out = sum(item not in page for item in [*filter(is_cut, ledger.asks), *offered])
    return Compiled(page.text(), page.kept, left_out, page.passed_over())


def _nearest(layout: Layout, recaller: Recaller) -> list[tuple[Observation, float]]:
    spoken = (step.text for step in reversed(layout.steps[layout.first :]) if step.role != "tool" and step.text)
    gist, positions = next(spoken, layout.task_text())[:GIST], recaller.past.positions
    return [
        (Observation("passage", found.text, found.ref, positions[found.ref], frozenset(), line=found.piece), score)
        for found, score in recaller.nearest(gist, recaller.oldest_in(layout))
        if found.ref not in layout.whole
    ]


def _offer(
    ledger: Ledger, use: dict[str, float], recent: str, is_cut: Callable[[Observation], bool]
) -> list[Observation]:
    """A bounded number of observations, so that a cut costs the same however long the run is."""
    related = ledger.revisions.about(dict.fromkeys(terms(recent[-2000:]))).most_common(OLD_STATEMENTS_OFFERED)
    most_used = heapq.nlargest(NAMES_OFFERED, use, key=lambda name: (use[name], name))
    offered = dict.fromkeys(
        [
            *(item for kind in ledger.statements.values() for item in kind),
            *(item for item, _ in related if item.kind in ledger.statements),
            *ledger.banked.values(),
            *ledger.failures.fixed,
            *ledger.failures.open,
            *(line for name in most_used for line in ledger.uses.lines(name)),
        ]
    )
    current = [item for item in offered if is_cut(item) and not ledger.is_superseded(item)]
    return sorted(current, key=lambda item: (item.position, item.line, item.text))
