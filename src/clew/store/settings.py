"""A store's `clew.toml`, and the environment's say over it."""

import math
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec

from clew.decoding import load_toml
from clew.errors import ClewError, ModelUnavailable
from clew.store.records import FORMAT

Default = TypeVar("Default")

OFF = "none"
DEFAULT_ENCODER = "intfloat/e5-small-v2"
DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEFAULT_TOKENS_A_DAY = 1_000_000  # a few hundred calls; a runaway loop costs a few dollars on a mid-priced model
_SWITCH = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


class Settings(msgspec.Struct, frozen=True):
    archive: bool = True  # whether earlier runs may speak up in a later one's window
    coach: bool = True  # the one with no model; the other spends money, so a cloned file cannot ask for it
    dose: Literal["none", "curated", "full"] | None = None  # of lessons, for a model that has not been calibrated
    encoder: str = DEFAULT_ENCODER
    reranker: str = DEFAULT_RERANKER
    resident: bool = True  # whether hooks may keep a process loaded while the agent runs
    stop_calls: bool = False  # whether a hook stops a call that the coach warns of
    llm_tokens_a_day: Annotated[int, msgspec.Meta(ge=0)] = DEFAULT_TOKENS_A_DAY
    llm_dollars_a_day: Annotated[float, msgspec.Meta(ge=0)] | None = None


class MemoryLimits(NamedTuple):
    """How much of its runs a process keeps in memory. What is let go is read again when it is next wanted."""

    runs: int = 128  # twice the agents that one proxy is meant to serve at once
    idle_bytes: int = 48_000_000  # of their text; a run in memory, with its ledger, takes several times that
    # Agents take turns, so the run that was used longest ago is the next to come back. If it had to make room, every
    # request would read a whole run again. Hence a far higher bound for live runs: 64 of a million tokens each.
    live_bytes: int = 256_000_000
    live_seconds: float = 300  # since its last request; longer than most replies and most commands take

    def are_passed(self, runs: int, size: int, oldest_used: float | None) -> bool:
        """Return whether the run that was used longest ago must go. Its time is by `monotonic`; None if it is idle."""
        is_live = oldest_used is not None and time.monotonic() - oldest_used < self.live_seconds
        return runs > self.runs or (runs > 1 and size > (self.live_bytes if is_live else self.idle_bytes))


def read_settings(path: Path) -> Settings:
    try:
        table = load_toml(path.read_bytes()) if path.is_file() else {}
        if (format := table.get("format", FORMAT)) != FORMAT:
            fix = ": upgrade Clew" if isinstance(format, int) and format > FORMAT else f"; write format = {FORMAT}"
            raise ClewError(f"{path} says format {format!r}, and this Clew reads {FORMAT}{fix}")
        settings = msgspec.convert(table, Settings)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise ClewError(f"{path}: {error}; fix the file, or delete it") from error
    given: dict[str, object] = {}
    for name in ("encoder", "reranker"):
        variable = f"CLEW_{name.upper()}"
        # The file comes with a clone, so it may neither send the traces to an address nor run code.
        if re.match(r"[^:]{2,}:", getattr(settings, name)):
            raise ClewError(f"{path}: {name} may name a model or a folder; give an address or code in ${variable}")
        given[name] = os.environ.get(variable) or getattr(settings, name)
    for name in ("resident", "stop_calls"):
        given[name] = _switch(f"CLEW_{name.upper()}", getattr(settings, name))
    # Nor may it spend the money of whoever clones it: it can lower the cap, and only the environment can raise it.
    tokens = amount("CLEW_LLM_TOKENS_A_DAY", min(settings.llm_tokens_a_day, DEFAULT_TOKENS_A_DAY))
    dollars = amount("CLEW_LLM_DOLLARS_A_DAY", settings.llm_dollars_a_day)
    return msgspec.structs.replace(settings, **given, llm_tokens_a_day=int(tokens), llm_dollars_a_day=dollars)


def _switch(variable: str, otherwise: bool) -> bool:
    text = os.environ.get(variable, "").strip()
    if text and text.lower() not in _SWITCH:
        raise ClewError(f"${variable} is {text!r}; set it to on or off")
    return _SWITCH.get(text.lower(), otherwise)


def amount(variable: str, otherwise: Default) -> float | Default:
    if not (text := os.environ.get(variable, "").strip()):
        return otherwise
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ClewError(f"${variable} is {text!r}; set it to a number, 0 or more")


def api_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):  # the client's own complaint would quote the key
        raise ModelUnavailable(f"${variable} holds characters that a key cannot have; set it again")
    return key
