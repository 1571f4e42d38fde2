"""The built-in policies: `ranked.py` has the default, and here are those that it is measured against.

A cut stores its policy's class name, so renaming one would make every resumed run cut again.
"""

from collections.abc import Iterable

from clew.window.policies.ranked import Ranked
from clew.window.policy import Choice, Scene
from clew.words import names

LATEST = 1200  # characters at the end of the recent steps: about the last exchange


class Gated(Ranked):
    """The ranked ledger if the last exchange asks something, or names what a cut statement is about; else the core."""

    def rank(self, scene: Scene) -> Iterable[Choice]:
        latest = scene.recent[-LATEST:]
        named = names(latest) - names(scene.task)
        is_named = any(item.terms and item.names & named for item in scene.observations)
        return super().rank(scene) if "?" in latest or "？" in latest or is_named else []


class Newest:
    """The newest observations, unranked."""

    def rank(self, scene: Scene) -> Iterable[Choice]:
        for observation in reversed(scene.observations):
            age = scene.position - observation.position
            yield Choice(observation, 1 / (1 + age), f"{age} steps old")


class Nearest:
    """Plain vector search: the passages nearest in meaning to the latest steps, or to the question."""

    by_meaning_alone = True

    def rank(self, scene: Scene) -> Iterable[Choice]:
        return (Choice(passage, score, "near in meaning") for passage, score in scene.nearest)


class Forgetful:
    """Drop the oldest steps and remember nothing."""

    remembers = False

    def rank(self, scene: Scene) -> Iterable[Choice]:
        return []
