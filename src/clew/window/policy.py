"""The seam where a policy decides what a ledger shows."""

import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

from clew.errors import ClewError
from clew.ledger.observation import Observation
from clew.library.harness import DEFAULT, Harness, WindowSettings
from clew.store.store import Store, find_store

BUILT_IN = {
    "ranked": "clew.window.policies.ranked:Ranked",
    "gated": "clew.window.policies:Gated",
    "ledger": "clew.window.policies:Newest",
    "rag": "clew.window.policies:Nearest",
    "none": "clew.window.policies:Forgetful",
}
_ENTRY = re.compile(r"[\w-]+|[^:]*/.*|.*\.md")  # a ref or a short name, which is never imported


@dataclass(frozen=True)
class Scene:
    """What a policy knows at a cut."""

    task: str
    recent: str  # the text of the steps that stay in the window
    observations: Sequence[Observation]  # from the steps that leave it, oldest first; none is superseded
    position: int  # of the newest step
    room: int  # about how many characters the ledger has for them
    use: Mapping[str, float]  # how likely each name is to be needed, for those that still need a line to show them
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
        """Return the observations to show, best first. They are taken until the ledger is full."""


class Harnessed:
    """A policy under a harness's settings and prompts, with the name that its cuts store."""

    def __init__(self, policy: Policy, harness: Harness = DEFAULT, name: str = "") -> None:
        self.harness, self.name, self._policy = harness, name or type(policy).__name__, policy
        self.remembers = remembers(policy)
        self.by_meaning_alone: bool = getattr(policy, "by_meaning_alone", False)

    def rank(self, scene: Scene) -> Iterable[Choice]:
        return self._policy.rank(scene)


def remembers(policy: Policy) -> bool:
    return getattr(policy, "remembers", True)


def names_harness(policy: str) -> bool:
    return policy not in BUILT_IN and _ENTRY.fullmatch(policy) is not None


def load_policy(policy: str | Policy, store: Store | None = None) -> Policy:
    """Return a built-in by name, a promoted harness by its ref or short name, or a class or instance by its path."""
    if not isinstance(policy, str):
        return as_policy(policy, repr(policy))
    if names_harness(policy):
        return _promoted(store or find_store(), policy)
    try:
        return as_policy(pkgutil.resolve_name(BUILT_IN.get(policy, policy)), repr(policy))
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        choices = ", ".join([*BUILT_IN, "a promoted harness"])
        raise ClewError(f"no policy {policy!r} ({error}); use {choices} or a path like my_module.Mine") from error


def as_policy(found: object, name: str) -> Policy:
    if not callable(getattr(found, "rank", None)):
        raise ClewError(f"{name} is not a policy: it needs a method rank(scene)")
    return cast(Policy, found() if isinstance(found, type) else found)


def _promoted(store: Store, name: str) -> Policy:
    # Imported here, since it loads YAML.
    from clew.library.promoted_harnesses import find_promoted, load_code, require_trusted

    if (promoted := find_promoted(store, name)) is None:
        raise ClewError(
            f"no policy {name!r}, and no harness of that name in {store.home}; "
            f"use {', '.join(BUILT_IN)}, a harness that `clew tree` lists, or a path like my_module.Mine"
        )
    harness, ref = require_trusted(promoted), promoted.place.ref  # each time, so that revoking holds from the next run
    try:
        policy = as_policy(load_code(harness.code).policy, "its `policy`") if harness.code else harness.policy
    except Exception as error:
        raise ClewError(f"the code of {ref} cannot be loaded ({type(error).__name__}: {error}); fix it") from error
    return Harnessed(load_policy(policy), harness, ref)
