"""What was said lately, so that a hook which is installed twice speaks once, and trouble is not told at every step."""

import time
from contextlib import suppress
from pathlib import Path

from clew.errors import ClewError
from clew.trace.history import digest
from clew.trace.masking import mask
from clew.trace.store import Store

KEPT_SECONDS = 86_400
_unmarked: dict[Path, float] = {}  # when things were said while the store could not be written


def is_news(store: Store, run: str, words: str, seconds: float = KEPT_SECONDS) -> bool:
    """Whether these words have not gone to a run for so long. If so, they count as said now."""
    mark = store.cache / "said" / digest(ascii([run, words]))
    with suppress(OSError, ClewError):
        store.create()
        with store.lock("hooks:said"):
            if mark.exists() and time.time() - mark.stat().st_mtime < seconds:
                return False
            mark.parent.mkdir(exist_ok=True)
            mark.touch()
            return True
    if is_due := time.time() - _unmarked.get(mark, 0) >= seconds:
        _unmarked[mark] = time.time()
    return is_due


def model_of(store: Store, run: str, named: str | None) -> str | None:
    """Claude Code names its model at the start of a session alone, before there is a run to keep it."""
    mark = store.cache / "said" / f"model-{digest(ascii(run))}"
    with suppress(OSError, UnicodeError):
        if not named:
            return mark.read_text(encoding="utf-8") or None
        if not mark.exists():
            mark.parent.mkdir(exist_ok=True)
            mark.write_text(mask(named), encoding="utf-8")
    return named


def sweep(store: Store) -> None:
    for mark in store.cache.glob("said/*"):
        with suppress(OSError):
            if time.time() - mark.stat().st_mtime > KEPT_SECONDS:
                mark.unlink()
