"""The ranked ledger, only when the latest steps show a need for memory."""

from collections.abc import Iterable

from clew.window.policies import ranked
from clew.window.policy import Choice, Scene
from clew.words import names

LATEST = 1200  # characters at the end of the recent steps: about the last exchange


class Gated:
    def rank(self, scene: Scene) -> Iterable[Choice]:
        return ranked.policy.rank(scene) if _needs_memory(scene) else []


def _needs_memory(scene: Scene) -> bool:
    """The last exchange asks something, or names something that a cut decision, fact or failure is about."""
    latest = scene.recent[-LATEST:]
    named = names(latest) - names(scene.task)
    return "?" in latest or "？" in latest or any(item.terms and item.names & named for item in scene.observations)


policy = Gated()
