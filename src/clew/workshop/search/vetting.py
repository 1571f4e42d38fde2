"""What a candidate must pass before any trial is paid for."""

import ast
import io
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import TextIO

from clew.errors import ClewError
from clew.ledger.observation import Kind, Observation
from clew.window.harness import Harness
from clew.window.policy import Scene
from clew.words import names, terms
from clew.workshop.confining import confined
from clew.workshop.spec import Spec


def require_permitted(harness: Harness, spec: Spec) -> None:
    start, mutable = spec.candidates.start, spec.candidates.mutable
    changed = {
        "settings": harness.settings != start.settings,
        "prompts": harness.prompts != start.prompts,
        "policy": (harness.policy, harness.code) != (start.policy, start.code),
    }
    if fixed := [part for part, differs in changed.items() if differs and part not in mutable]:
        raise ClewError(f"it changes the {' and '.join(fixed)}, and only {' and '.join(mutable)} may change")


def essence(harness: Harness) -> Hashable:
    """Equal for two harnesses that differ only in their code's comments and layout."""
    code = harness.code
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        code = code and ast.dump(ast.parse(code))
    return code or harness.policy, harness.settings, harness.prompts


def check_interface(harness: Harness, spec: Spec, log: TextIO | None = None) -> None:
    """Raises CandidateFailed unless its code loads, and ranks a small scene and an empty one."""
    if harness.code:
        scene = replace(_sample(), settings=harness.settings)
        with confined(harness.code, spec.candidates, log or io.StringIO()) as policy:
            policy.rank(scene)
            policy.rank(replace(scene, observations=[], use={}, nearest=[]))


def _sample() -> Scene:
    def seen(kind: Kind, text: str, position: int, action: Observation | None = None) -> Observation:
        prose = frozenset(terms(text) if kind in ("decision", "fact", "failure") else ())
        return Observation(kind, text, f"sample:{position + 1}", position, frozenset(names(text)), prose, action=action)

    reading, testing = seen("action", "bash: cat app/config.py", 1), seen("action", "bash: pytest tests/test_app.py", 3)
    observations = [
        reading,
        seen("excerpt", "def load_config(path):", 2, reading),
        testing,
        seen("failure", "KeyError: 'db_port'", 4, testing),
        seen("fact", "The cause is that load_config drops unknown keys.", 5),
        seen("decision", "I will keep unknown keys.", 5),
    ]
    use = {name: 1.0 for one in observations for name in one.names}
    nearest = [(seen("passage", "db_port is read at start-up.", 2), 0.8)]
    return Scene("Mend the failing test.", "Now for the change.", observations, 8, 2000, use, lambda _: 1.0, nearest)
