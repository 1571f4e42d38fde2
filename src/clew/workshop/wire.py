"""What passes between a trial and a candidate's process: lines of JSON, checked against these types."""

from collections.abc import Iterable
from typing import IO

import msgspec
from msgspec import Struct

from clew.ledger.observation import Kind, Observation
from clew.window.harness import WindowSettings


class Item(Struct, array_like=True):
    """An observation. Its action is another's number."""

    kind: Kind
    text: str
    ref: str
    position: int
    names: frozenset[str]
    terms: frozenset[str]
    weight: float
    action: int | None
    line: int
    cites: tuple[str, ...]


class Load(Struct):
    code: str
    megabytes: int


class Rank(Struct):
    """A Scene. `rarities` has the terms that most policies want; any other is asked for."""

    items: list[Item]
    task: str
    recent: str
    observations: list[int]
    position: int
    room: int
    use: dict[str, float]
    rarities: dict[str, float]
    nearest: list[tuple[int, float]]
    settings: WindowSettings


class Ready(Struct, tag=True):
    remembers: bool = True
    by_meaning_alone: bool = False


class Rarity(Struct, tag=True):
    term: str


class Ranking(Struct, tag=True):
    items: list[Item]  # those that the policy made itself
    choices: list[tuple[int, float, str]]


class Fault(Struct, tag=True):
    problem: str


Reply = Ready | Rarity | Ranking | Fault


class Numbering:
    """Observations are equal only to themselves, so both sides number them alike and speak of the numbers."""

    def __init__(self) -> None:
        self.observations: list[Observation] = []
        self.unsent: list[Item] = []
        self._numbers: dict[Observation, int] = {}

    def number(self, one: Observation) -> int:
        if one not in self._numbers:
            action = self.number(one.action) if one.action else None
            start = one.kind, one.text, one.ref, one.position, one.names, one.terms
            self.unsent.append(Item(*start, one.weight, action, one.line, one.cites))
            self._add(one)
        return self._numbers[one]

    def receive(self, items: Iterable[Item]) -> None:
        for item in items:
            action = None if item.action is None else self.observations[item.action]
            start = item.kind, item.text, item.ref, item.position, item.names, item.terms
            self._add(Observation(*start, item.weight, action, item.line, item.cites))

    def _add(self, one: Observation) -> None:
        self._numbers[one] = len(self.observations)
        self.observations.append(one)


def send(pipe: IO[bytes], message: object) -> None:
    pipe.write(msgspec.json.encode(message) + b"\n")
    pipe.flush()
