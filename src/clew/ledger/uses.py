"""Which files, symbols and ids a run has in use, and the lines that show them."""

import heapq
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from clew.ledger.observation import Observation
from clew.ledger.reading import Reading
from clew.ledger.rules import LONG_MESSAGE
from clew.store.step import Step
from clew.words import lines, names, squeeze

How = Literal["called", "said", "seen"]

# How well each kind of use foretells the agent's next calls, in recorded runs. A name in its own call does best.
STRENGTH: dict[How, float] = {"called": 1.0, "said": 0.12, "seen": 0.06}
HALF_LIFE = 15  # steps after which a use counts half; it fades slowly from there
CROWD = 150  # names in one result, at which each counts half: a listing says little about any of its entries
NAMES_KEPT = 2000  # the most used; far more than a window can show, and a bound on the cost of a cut
_LINE_NUMBER = re.compile(r"^\s*\d{1,6}(?:[\t→|:-]|\s*$)")


@dataclass(slots=True)
class _Use:
    amount: float
    line: Observation  # the latest


class Uses:
    """Which files, symbols and ids are in use, and the lines that show them."""

    def __init__(self) -> None:
        self._uses: dict[str, dict[How, _Use]] = {}

    def add(self, reading: Reading) -> None:
        step, position, text = reading.step, reading.position, reading.text
        if reading.speaker == "tool":
            self._count(_excerpts(text, step, position, reading.attempt.call if reading.attempt else None), "seen")
            return
        is_pointed = reading.speaker == "user" and len(squeeze(text)) <= LONG_MESSAGE
        self._count(_excerpts(text, step, position), "called" if is_pointed else "said")
        for action, call in reading.calls:
            arguments = "\n".join(value for _, value in action.call.values())
            self._count([call, *_excerpts(arguments, step, position, call)], "called")

    def _count(self, lines: Iterable[Observation], how: How) -> None:
        """Count each name in these lines of one step once, and keep the line that shows it in the least room."""
        best: dict[str, Observation] = {}
        for line in sorted(lines, key=lambda line: (line.kind != "excerpt", len(line.names) / len(line.text))):
            best.update(dict.fromkeys(line.names, line))
        amount = 1 / (1 + len(best) / CROWD) if how == "seen" else 1
        for name, line in best.items():
            uses = self._uses.setdefault(name, {})
            uses[how] = _Use(amount + (uses[how].amount if how in uses else 0), line)
        if len(self._uses) > 1.5 * NAMES_KEPT:
            weights = self.weights(line.position)
            kept = heapq.nlargest(NAMES_KEPT, weights, key=lambda name: (weights[name], name))
            self._uses = {name: self._uses[name] for name in kept}

    def weights(self, now: int) -> dict[str, float]:
        weights = dict.fromkeys(self._uses, 0.0)
        for name, uses in self._uses.items():
            for how, use in uses.items():
                # The agent repeats itself, so its further uses add less than further sightings do.
                amount = use.amount if how == "seen" else math.sqrt(use.amount)
                weights[name] += STRENGTH[how] * amount / (1 + max(now - use.line.position, 0) / HALF_LIFE)
        return weights

    def lines(self, name: str) -> list[Observation]:
        return [use.line for use in self._uses[name].values()]


def _excerpts(text: str, step: Step, position: int, action: Observation | None = None) -> Iterator[Observation]:
    for number, line in enumerate(lines(text)):
        if found := frozenset(names(_LINE_NUMBER.sub("", line))):
            yield Observation("excerpt", squeeze(line), step.ref, position, found, action=action, line=number)
