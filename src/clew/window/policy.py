"""The seam where a policy decides what a ledger shows."""

import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

from clew.errors import ClewError
from clew.ledger.observation import Observation
from clew.library.harness import DEFAULT, WindowSettings
from clew.store.store import Store, find_store

BUILT_IN = ("ranked", "gated", "ledger", "rag", "none")
_ENTRY = re.compile(r"[\w-]+|[^:]*/.*|.*\.md")  # a ref or a short name, which is never imported


@dataclass(frozen=True)
class Scene:
    """What a policy knows at a cut."""

    task: str
    recent: str  # the text of the steps that stay in the window
    observations: Sequence[Observation]  # from the steps that leave it, oldest first; none is superseded
    position: int  # of the newest step
    room: int  # about how many characters the ledger has for them
    use: Mapping[str, float]  # how much and how lately each name was used, for those that the window would not show
    rarity: Callable[[str], float]  # of a term, in this run
    nearest: Sequence[tuple[Observation, float]]  # cut passages near the latest words in meaning, nearest first
    settings: WindowSettings = DEFAULT.settings


class Choice(NamedTuple):
    observation: Observation
    score: float = 0.0
    why: str = ""


class Policy(Protocol):
    """A policy may also set `remembers = False`, to have no ledger and no notes at all."""

    def rank(self, scene: Scene) -> Iterable[Choice]:
        """The observations to show, best first. They are taken until the ledger is full."""


def remembers(policy: Policy) -> bool:
    return getattr(policy, "remembers", True)


def names_harness(policy: str) -> bool:
    return policy not in BUILT_IN and _ENTRY.fullmatch(policy) is not None


def load_policy(policy: str | Policy, store: Store | None = None) -> Policy:
    """A built-in by name, a promoted harness by its ref or short name, or a class or instance by dotted path."""
    found: object = policy
    if isinstance(policy, str) and names_harness(policy):
        from clew.library.promoted_harnesses import (
            named_harness,
            promoted_policy,  # which loads some of the library's code
        )

        return promoted_policy(named_harness(store or find_store(), policy))
    if isinstance(policy, str):
        try:
            found = pkgutil.resolve_name(f"clew.window.policies.{policy}:policy" if policy in BUILT_IN else policy)
        except (ImportError, AttributeError, ValueError, SyntaxError) as error:
            choices = ", ".join([*BUILT_IN, "a promoted harness"])
            raise ClewError(f"no policy {policy!r} ({error}); use {choices} or a path like my_module.Mine") from error
    return as_policy(found, repr(policy))


def as_policy(found: object, name: str) -> Policy:
    if not callable(getattr(found, "rank", None)):
        raise ClewError(f"{name} is not a policy: it needs a method rank(scene)")
    return cast(Policy, found() if isinstance(found, type) else found)
