"""A candidate's own process: `python -m clew.workshop.cell`. It loads the code, and ranks the scenes that come."""

import linecache
import math
import os
import random
import sys
import traceback
from contextlib import suppress
from itertools import islice
from types import ModuleType
from typing import IO

from msgspec import json

from clew.errors import ClewError, described
from clew.window.policy import Choice, Policy, Scene, load_policy, remembers
from clew.words import encodable
from clew.workshop.wire import Fault, Load, Numbering, Rank, Ranking, Rarity, Ready, send

FILE = "policy.py"
MOST_CHOICES = 5000  # that are read from a policy; the largest ledger has room for fewer
FILE_LIMIT = 64 * 2**20  # bytes of any file, its own output included


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    send(replies, Ready())
    given = json.decode(requests.readline(), type=Load)
    too_large = Fault(f"it needed more than {given.megabytes:,} MB of memory")
    _limit(given.megabytes)
    try:
        policy = _load(given.code)
        send(replies, Ready(bool(remembers(policy)), bool(getattr(policy, "by_meaning_alone", False))))
        for line in requests:
            ranking = _rank(policy, json.decode(line, type=Rank), requests, replies)
            send(replies, too_large if _peak_on_macos() > given.megabytes else ranking)
        return
    except MemoryError:
        fault = too_large
    except BaseException as error:
        traceback.print_exc()
        fault = Fault(_problem(error))
    send(replies, fault)


def _limit(megabytes: int) -> None:
    if sys.platform != "win32":
        import resource

        sizes = {resource.RLIMIT_AS: megabytes * 2**20, resource.RLIMIT_FSIZE: FILE_LIMIT, resource.RLIMIT_CORE: 0}
        for kind, size in sizes.items():
            with suppress(ValueError, OSError):  # a lower limit is in force, or the system has none of this kind
                resource.setrlimit(kind, (size, size))


def _peak_on_macos() -> float:
    """In megabytes. macOS holds no process to a limit, so there it can only be noticed afterwards."""
    peak = 0.0
    if sys.platform == "darwin":
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return peak


def _load(code: str) -> Policy:
    module = sys.modules["policy"] = ModuleType("policy")
    linecache.cache[FILE] = len(code), None, code.splitlines(keepends=True), FILE
    random.seed(os.environ.get("PYTHONHASHSEED"))
    exec(compile(code, FILE, "exec"), vars(module))
    if not callable(getattr(getattr(module, "policy", None), "rank", None)):
        raise ClewError(f"{FILE} must define `policy`, an object with a method rank(scene)")
    return load_policy(module.policy)


def _rank(policy: Policy, given: Rank, requests: IO[bytes], replies: IO[bytes]) -> Ranking:
    def rarity(term: str) -> float:
        if term not in given.rarities:
            send(replies, Rarity(term))
            given.rarities[term] = json.decode(requests.readline(), type=float)
        return given.rarities[term]

    numbering = Numbering()
    numbering.receive(given.items)
    offered = [numbering.observations[number] for number in given.observations]
    nearest = [(numbering.observations[number], score) for number, score in given.nearest]
    scene = Scene(
        given.task, given.recent, offered, given.position, given.room, given.use, rarity, nearest, given.settings
    )
    choices = []
    for choice in islice(policy.rank(scene), MOST_CHOICES):
        if not isinstance(choice, Choice):
            raise ClewError(f"rank must give Choice objects, not {type(choice).__name__}")
        if not math.isfinite(choice.score):
            raise ClewError(f"a Choice's score must be finite, not {choice.score}")
        choices.append((numbering.number(choice.observation), float(choice.score), str(choice.why)))
    return Ranking(numbering.unsent, choices)


def _problem(error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == FILE]
    return encodable(described(error) + (f" ({FILE}, line {lines[-1]})" if lines else ""))


if __name__ == "__main__":
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # so that the code's own `input` and `print` stay out of the pipes
    os.dup2(2, 1)
    serve(*pipes)
