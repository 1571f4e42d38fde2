"""Writing the ledger for a cut."""

import heapq
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from clew.ledger.ledger import Ledger
from clew.ledger.observation import Observation
from clew.trace.records import Kept
from clew.trace.step import Step
from clew.window import core
from clew.window.meter import Meter
from clew.window.page import MISSES, Page
from clew.window.past import Past
from clew.window.policy import Policy, Scene
from clew.words import names, terms

NAMES_OFFERED = 400  # the most used; a ledger has room for a few hundred at most
OLD_STATEMENTS_OFFERED = 60  # beyond the latest, those nearest to the recent steps


class Summary(NamedTuple):
    text: str = ""
    kept: Sequence[Kept] = ()
    left_out: int = 0


class Shown(NamedTuple):
    """What stays in the window beside the ledger."""

    task: str
    recent: str
    whole: set[str]  # the refs of the steps that are there in full
    cut: tuple[Step, Step]  # the first and last that are not there at all


def summarise(past: Past, policy: Policy, shown: Shown, meter: Meter, room: float) -> Summary:
    ledger, position = past.ledger, past.length - 1
    page = Page(ledger, meter, shown.cut[0].ref, shown.cut[1].ref, core.status(ledger, position))
    if page.tokens > room:
        return Summary()

    def is_cut(item: Observation) -> bool:
        return item.ref not in shown.whole

    core.add_asks(page, ledger, is_cut, room)
    asks_left_out = sum(is_cut(ask) and ask not in page for ask in ledger.asks)
    # The status does not count: a bare file name does not show how the file was made or run.
    visible = names(f"{shown.task}\n{shown.recent}\n{page.text(status=False)}")
    use = {name: weight for name, weight in ledger.uses.weights(position).items() if name not in visible}
    offered = _offer(ledger, use, shown.recent, is_cut)
    characters = int((room - page.tokens) * len(opening := page.text()) / meter.count(opening))
    scene = Scene(shown.task, shown.recent, offered, position, characters, use, cache(past.index.rarity))
    misses = 0
    for choice in policy.rank(scene):
        misses = 0 if page.add(choice, room) else misses + 1
        if misses == MISSES:
            break
    return Summary(page.text(), page.kept, asks_left_out + sum(item not in page for item in offered))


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
            *ledger.failures.fixed,
            *ledger.failures.open,
            *(line for name in most_used for line in ledger.uses.lines(name)),
        ]
    )
    current = [item for item in offered if is_cut(item) and not ledger.is_superseded(item)]
    return sorted(current, key=lambda item: (item.position, item.line, item.text))
