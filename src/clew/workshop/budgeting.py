"""Holding trials to a spec's budget."""

from dataclasses import dataclass, field

from msgspec import structs

from clew.workshop.spec import Spec
from clew.workshop.trial import Bill


def charged(bill: Bill) -> Bill:
    """A trial's cost takes its history to be in the cache, as in use. The provider has never seen it, and charges."""
    return structs.replace(bill, cost=max(bill.cost, bill.tokens_in / max(bill.requests, 1)))


def amounts_of(spec: Spec, trials: int, bill: Bill, seconds: float) -> dict[str, float]:
    """In the budget's own units."""
    tokens = bill.tokens_in + bill.tokens_out
    return {"trials": trials, "tokens": tokens, "dollars": bill.dollars(spec), "minutes": seconds / 60}


def limits_passed(spec: Spec, amounts: dict[str, float]) -> list[str]:
    limits = {name: getattr(spec.budget, name) for name in amounts}
    return [f"{limit:,} {name}" for name, limit in limits.items() if limit and amounts[name] > limit]


@dataclass
class Purse:
    """What the trials of one comparison or search have spent, those of its earlier sittings included."""

    spec: Spec
    _spent: dict[str, tuple[Bill, float]] = field(default_factory=dict)  # with the seconds, by the trial's folder

    def note(self, folder: str, bill: Bill, seconds: float) -> None:
        """All that a trial has spent so far."""
        self._spent[folder] = charged(bill), seconds

    @property
    def used(self) -> dict[str, float]:
        bill = sum((bill for bill, _ in self._spent.values()), Bill())
        return amounts_of(self.spec, len(self._spent), bill, sum(seconds for _, seconds in self._spent.values()))

    def passed(self) -> str | None:
        """The limit that has been passed, if any has."""
        return self._first(self.used)

    def lacking(self, folder: str, running: int) -> str | None:
        """The limit that this trial would pass, if it and those under way spend what the others did on average."""
        used = self.used
        ended = max(used["trials"] - running, 1)
        expected = {name: amount * (1 + (running + 1) / ended) for name, amount in used.items()}
        return self._first(expected | {"trials": used["trials"] + (folder not in self._spent)})

    def lacking_for(self, trials: int) -> str | None:
        """The limit that so many more would pass, if they spend what the others did on average."""
        used = self.used
        return self._first({name: amount + amount * trials / max(used["trials"], 1) for name, amount in used.items()})

    def _first(self, amounts: dict[str, float]) -> str | None:
        return next(iter(limits_passed(self.spec, amounts)), None)
