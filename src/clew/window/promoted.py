"""Finding a promoted harness in the library, and making a policy of it. Only its own file is read."""

import logging
import shlex
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from clew.errors import ClewError
from clew.library.document import decode
from clew.library.entry import HARNESS, SIZE_LIMIT
from clew.library.paths import checked_ref
from clew.library.tree import Place, Tree
from clew.trace.store import Store
from clew.window import trust
from clew.window.harness import Harness, Harnessed
from clew.window.harness_entry import Kept, read_entry
from clew.window.policy import BUILT_IN, Policy, as_policy, load_policy

FOLDER = "harnesses/promoted"
REMEMBERED = 32  # entries, and pieces of code, that a process keeps ready; more than any program switches between
logger = logging.getLogger("clew")
_last_seen: dict[tuple[Path, str], Place] = {}  # so that one which was moved is looked for once


class Promoted(NamedTuple):
    place: Place
    harness: Harness
    edited: bool


def find_promoted(store: Store, name: str) -> Promoted | None:
    """By its ref, or by its file's name wherever that has moved."""
    tree, ref = Tree(store), checked_ref(name)
    try:
        for place in _places(tree, ref):
            if (data := tree.read(place)) is not None and (kept := _read(place.ref, data)):
                _last_seen[store.home, ref] = place
                return Promoted(place, *kept)
    except OSError as error:
        raise ClewError(f"cannot read the harness {name!r:.80}: {error.strerror}; check its name and file") from error
    return None


def named_harness(store: Store, name: str) -> Promoted:
    if promoted := find_promoted(store, name):
        return promoted
    raise ClewError(
        f"no policy {name!r}, and no harness of that name in {store.home}; "
        f"use {', '.join(BUILT_IN)}, a harness that `clew tree` lists, or a path like my_module.Mine"
    )


def require_trusted(promoted: Promoted) -> Harness:
    if not trust.is_trusted(promoted.harness.code):
        ref = promoted.place.ref
        raise ClewError(f"{ref} has code that you have not trusted here; read it with `clew trust {shlex.quote(ref)}`")
    return promoted.harness


def promoted_policy(promoted: Promoted) -> Policy:
    """Trust is asked after each time, so that taking it back holds from the next run."""
    harness, ref = require_trusted(promoted), promoted.place.ref
    if not harness.code:
        return Harnessed(load_policy(harness.policy), harness, ref)
    try:
        return Harnessed(as_policy(_module(harness.code).policy, "its `policy`"), harness, ref)
    except Exception as error:
        raise ClewError(f"the code of {ref} cannot be loaded ({type(error).__name__}: {error}); mend it") from error


def _places(tree: Tree, ref: str) -> Iterator[Place]:
    yield from (Place(ref if "/" in ref else f"{FOLDER}/{ref}", private) for private in (False, True))
    if "/" not in ref:
        if seen := _last_seen.get((tree.store.home, ref)):
            yield seen
        yield from sorted(place for place, _ in tree.walk() if place.ref.rpartition("/")[2] == ref)


@lru_cache(REMEMBERED)
def _read(ref: str, data: bytes) -> Kept | None:
    """Each version of a file comes here once, and so is warned of once."""
    if HARNESS not in (document := decode(data)).fields()[0]:
        return None
    try:
        if len(data) > SIZE_LIMIT:
            raise ValueError(f"it is over {SIZE_LIMIT:,} bytes")
        kept = read_entry(document)
    except ValueError as error:
        raise ClewError(f"{ref} cannot be read as a harness: {error}; mend the file") from None
    if kept.edited:
        logger.warning("%s has been edited since it was promoted, so its evidence no longer applies", ref)
    return kept


@lru_cache(REMEMBERED)
def _module(code: str) -> ModuleType:
    module = ModuleType(f"clew_harness_{trust.digest(code)[:12]}")
    sys.modules[module.__name__] = module  # dataclasses look for it there
    exec(compile(code, f"<{module.__name__}>", "exec", dont_inherit=True), vars(module))
    return module
