"""Telling the code that a search made on this machine from code that came with a clone, or was changed since."""

import shlex
from pathlib import Path

from clew.errors import ClewError
from clew.window import trust
from clew.window.harness import Harness
from clew.workshop.spec import Spec


def vouch(harness: Harness) -> None:
    """Call it when a proposer that the user started hands over a candidate, and never for one that is read back."""
    trust.grant(harness.code, "proposed")


def is_vouched(harness: Harness, spec: Spec) -> bool:
    """A spec names commands and callables anyway, so whoever runs it has accepted the code that it starts from."""
    return harness.code == spec.candidates.start.code or trust.may_be_tried(harness.code)


def require_vouched(harness: Harness, spec: Spec, folder: Path) -> None:
    """Call it before any of a stored candidate's code runs, the interface check included."""
    if not is_vouched(harness, spec):
        raise ClewError(
            f"the code of candidate {folder.name} was not made on this machine, or has changed since; "
            f"read it with `clew trust {shlex.quote(str(folder))}`"
        )
