"""Asking a person before something is written."""

import sys


def agrees(question: str) -> bool:
    """With no terminal there is nobody to ask, and the answer is no."""
    if not sys.stdin.isatty():
        return False
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
