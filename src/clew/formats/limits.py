"""What one message may be. Both limits lie far above real use, and are checked before any costly work."""

from clew.errors import ClewError

STEP_LIMIT = 16_000_000  # characters of text, calls included: four times the largest window, of a million tokens
NESTING_LIMIT = 200  # lists and objects within each other; Python's stack would give out at about twice that


def check_length(characters: int) -> None:
    if characters > STEP_LIMIT:
        raise ClewError(f"it has {characters:,} characters, and a step may have {STEP_LIMIT:,}; give a part of it")


def deeper(depth: int) -> int:
    """The depth of what a list or an object at this depth holds."""
    if depth >= NESTING_LIMIT:
        raise ClewError(f"it is nested too deeply; {NESTING_LIMIT} levels are the most")
    return depth + 1
