"""The three doses, and what a caller may ask for."""

import os
from typing import Literal, get_args

from clew.errors import ClewError

Dose = Literal["none", "curated", "full"]
DOSES: tuple[Dose, ...] = get_args(Dose)
MEASURED = "measured"  # as the model's latest calibration says; `measured:SPEC` goes by one spec's


def chosen_dose(choice: str | None, archive: bool) -> str:
    """Lessons come from other runs, so with the archive off only the caller's own word brings them."""
    if choice is None:
        choice = (os.environ.get("CLEW_DOSE", "").strip() or MEASURED) if archive else "none"
    if choice not in DOSES and str(choice).partition(":")[0] != MEASURED:
        raise ClewError(f"there is no dose {choice!r:.60}; use {', '.join(DOSES)}, {MEASURED} or {MEASURED}:SPEC")
    return choice
