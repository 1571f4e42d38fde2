"""Which coach a run has."""

import os
from dataclasses import dataclass

from clew.errors import ClewError

VARIANTS = ("every-step", "always-remind", "whole-bank", "no-bank")  # those of arXiv 2607.08716, for comparison


@dataclass(frozen=True)
class Mode:
    cues: bool = True  # those that need no model
    model: bool = False
    variants: frozenset[str] = frozenset()


def chosen_mode(choice: bool | str | None, setting: bool | str) -> Mode | None:
    """The caller's choice, else the environment's, else the store's."""
    return read_mode((os.environ.get("CLEW_COACH") or setting) if choice is None else choice)


def read_mode(choice: bool | str) -> Mode | None:
    """None if the coach is off. A variant stands for the model alone, as in the paper, unless `cues` is named too."""
    if isinstance(choice, bool):
        return Mode() if choice else None
    words = set(str(choice).lower().replace(",", " ").split())
    if words in ({"off"}, {"false"}, {"none"}):
        return None
    variants = frozenset(words.intersection(VARIANTS))
    if not words or words - variants - {"cues", "model"} or {"whole-bank", "no-bank"} <= words:
        raise ClewError(
            f"there is no coach {choice!r}; use off, cues, model, or any of {', '.join(VARIANTS)} that agree"
        )
    return Mode("cues" in words or not variants, bool(variants) or "model" in words, variants)
