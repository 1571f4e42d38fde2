"""Asking a person before something is written."""

import sys
from contextlib import suppress

from clew.errors import ClewError


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def agrees(question: str) -> bool:
    """With no terminal there is nobody to ask, and the answer is no."""
    if has_terminal():
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        with suppress(EOFError):
            return input("").strip().lower() in ("y", "yes")
    return False


def declined(outcome: str) -> ClewError:
    return ClewError(outcome + ("" if has_terminal() else "; with no terminal, add --yes"))
