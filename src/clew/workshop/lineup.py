"""The arms that a user names: policies, candidates and promoted harnesses."""

from collections.abc import Sequence
from pathlib import Path

from clew.errors import CannotRun, ClewError
from clew.trace.store import Store
from clew.window.policy import BUILT_IN
from clew.workshop import candidates
from clew.workshop.arms import arm_named
from clew.workshop.spec import Spec
from clew.workshop.trial import ORACLE, Arm
from clew.workshop.vouching import require_vouched

NO_MEMORY = "none"
POLICIES = (*BUILT_IN, ORACLE)


def line_up(names: Sequence[str], baseline: str | None, store: Store, spec: Spec) -> list[Arm]:
    """The baseline comes first, and joins the others if it is not among them."""
    if not names:
        raise ClewError("--arms names no arm; write it as --arms none,ranked")
    baseline = baseline or (NO_MEMORY if NO_MEMORY in names else names[0])
    return [_arm(name, store, spec) for name in dict.fromkeys([baseline, *names])]


def _arm(name: str, store: Store, spec: Spec) -> Arm:
    folder = candidates.candidates_folder(store, spec) / name.zfill(3) if name.isdecimal() else Path(name)
    is_candidate = any((folder / file).is_file() for file in (candidates.HARNESS, candidates.CODE))
    if is_candidate and name not in POLICIES:
        harness = candidates.read_harness(folder, spec.candidates.start)
        require_vouched(harness, spec, folder)
        return Arm(name, harness)
    try:
        return arm_named(name, spec, store)
    except CannotRun:
        if ":" in name or "." in name.lstrip("./"):
            raise
        raise ClewError(
            f"there is no arm {name!r}; give one of {', '.join(POLICIES)}, a candidate's number or folder, "
            "a promoted harness, or module:policy"
        ) from None
