"""The things worth remembering from a run, and which of their names are in use."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "ask",
    "correction",
    "paste",
    "decision",
    "fact",
    "failure",
    "action",
    "excerpt",
    "passage",
    "knowledge",
    "procedure",
]
How = Literal["called", "said", "seen"]

# How well each kind of use foretells the agent's next calls, in recorded runs. A name in its own call does best.
STRENGTH: dict[How, float] = {"called": 1.0, "said": 0.12, "seen": 0.06}
HALF_LIFE = 15  # steps after which a use counts half; it fades slowly from there
CROWD = 150  # names in one result, at which each counts half: a listing says little about any of its entries
NAMES_KEPT = 2000  # the most used; far more than a window can show, and a bound on the cost of a cut


@dataclass(frozen=True, eq=False, slots=True)
class Observation:
    kind: Kind
    text: str
    ref: str
    position: int  # of its step in the run
    names: frozenset[str]  # the paths, symbols and ids in its text
    terms: frozenset[str] = frozenset()  # its search terms; for prose alone
    weight: float = 1.0  # how strongly its wording marks it as worth keeping
    action: "Observation | None" = None  # for a failure or an excerpt, the call that it came from
    line: int = 0  # orders the excerpts of one step
    cites: tuple[str, ...] = ()  # for what a model wrote, the steps that it rests on; `ref` is the latest
    lead: "Observation | None" = None  # the heading or the sentence without which it would lose its subject
    inline: bool = False  # it goes on in the paragraph of the passage before it

    @property
    def with_leads(self) -> list["Observation"]:
        return [*(self.lead.with_leads if self.lead else ()), self]

    @property
    def by_user(self) -> bool:
        return self.kind in ("ask", "correction")

    def overlaps(self, text: str) -> bool:
        return self.text in text or text in self.text


@dataclass(slots=True)
class _Use:
    amount: float
    line: Observation  # the latest


class Uses:
    """Which files, symbols and ids are in use, and the lines that show them."""

    def __init__(self) -> None:
        self._uses: dict[str, dict[How, _Use]] = {}

    def add(self, lines: Iterable[Observation], how: How) -> None:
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
