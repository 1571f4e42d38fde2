"""Clew: a local-first memory harness for long-running LLM agents."""

from importlib import import_module

TYPE_CHECKING = False  # every hook loads this file, and `typing` would add a tenth to its time
if TYPE_CHECKING:
    from clew.coach.coach import Reminder
    from clew.errors import ClewError, WindowTooSmall
    from clew.ledger.observation import Observation
    from clew.library.entry import Entry
    from clew.library.operations import Batch, Result
    from clew.memory import Memory
    from clew.models.toolbox import Tools
    from clew.recall.hits import Answer, Hit
    from clew.run import Run
    from clew.store.records import StoryLine
    from clew.window.policy import Choice, Policy, Scene
    from clew.window.written_story import Material, Writer

__all__ = [
    "Answer",
    "Batch",
    "Choice",
    "ClewError",
    "Entry",
    "Hit",
    "Material",
    "Memory",
    "Observation",
    "Policy",
    "Reminder",
    "Result",
    "Run",
    "Scene",
    "StoryLine",
    "Tools",
    "WindowTooSmall",
    "Writer",
]

# Loaded at first use, so that a command which needs none of them starts quickly.
_HOMES = {
    "Answer": "recall.hits",
    "Batch": "library.operations",
    "Choice": "window.policy",
    "ClewError": "errors",
    "Entry": "library.entry",
    "Hit": "recall.hits",
    "Material": "window.written_story",
    "Memory": "memory",
    "Observation": "ledger.observation",
    "Policy": "window.policy",
    "Reminder": "coach.coach",
    "Result": "library.operations",
    "Run": "run",
    "Scene": "window.policy",
    "StoryLine": "store.records",
    "Tools": "models.toolbox",
    "WindowTooSmall": "errors",
    "Writer": "window.written_story",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'clew' has no attribute {name!r}")
    return getattr(import_module(f"clew.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
