"""Whose a run or a private entry is, and what each caller may be told."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from uuid import UUID

from clew.errors import ClewError
from clew.store.records import NOBODY, OWNER
from clew.store.refs import ID_LIMIT, run_of, safe_name
from clew.store.secrets.masking import mask_id, stand_in
from clew.store.store import Store

HEADER = "x-clew-user"
_PLACEHOLDER = re.compile(
    r"(?:anon(?:ymous)?|default|guest|nil|nobody|none|null|n/a|string|undefined|unknown|visitor|0|-1)?"
    r"[ _-]?(?:user)?[ _-]?(?:id)?",
    re.IGNORECASE,
)
SHARED, LOCAL = "library", "local"  # in place of a user's folder: for everyone's entries, and for the owner's


@dataclass(frozen=True)
class Scope:
    """What one caller may be told, beside the shared library; and whose its new runs and private entries are."""

    user: str
    users: tuple[str, ...] | None  # whose runs and private entries it sees; None for everyone's
    runs: Mapping[str, float] = field(default_factory=dict, hash=False)  # further ones, each up to a step's number
    local: bool = False  # it sees the owner's private entries in any case

    @cached_property
    def folders(self) -> tuple[str, ...] | None:
        """The values of `folder_holding` for the entries that it sees; None for all."""
        if self.users is None:
            return None
        return SHARED, *(user_folder(one) or LOCAL for one in self.users if one != NOBODY), *[LOCAL] * self.local

    def hint(self, store: Store, command: str) -> str:
        """Return where to look for what was not found, for the owner. Anyone else is not told of this machine."""
        return f" in {store.home}; `clew {command}` lists them" if self.users is None or OWNER in self.users else ""

    def sees_entry(self, ref: str, *, private: bool) -> bool:
        return not private or self.folders is None or folder_holding(ref, private=True) in self.folders

    def sees_run(self, store: Store, run: str) -> bool:
        """Return whether the run exists, and all of it may be shown."""
        if self.users is None or self.runs.get(run) == math.inf:
            return store.runs.exists(run)
        return user_of(store, run) in self.users

    def sees(self, store: Store, ref: str) -> bool:
        """Return whether a step, or a note or a cut, may be shown."""
        run, number = run_of(ref), ref.rpartition(":")[2]
        return (number.isdecimal() and int(number) <= self.runs.get(run, 0)) or self.sees_run(store, run)


EVERYTHING = Scope(OWNER, None)  # for the program's own questions
OWNERS = Scope(OWNER, (OWNER,))  # for the owner's agents
Name = str | int | UUID
User = Name | Scope | None  # Clew's own entry points may give the scope itself


def scope_of(user: User, archive: bool | None = None) -> Scope:
    """Return the scope of a run or of an agent's tools. With no user, only `archive` opens it to the owner's memory."""
    if isinstance(user, Scope):
        return user
    if user is not None:
        return as_stored(stored_name(user))
    return Scope(OWNER, (OWNER, NOBODY)) if archive else as_stored(NOBODY)


def scope_or(user: User, otherwise: Scope) -> Scope:
    """Return a user's scope, for a call that the program makes in its own name unless it gives one."""
    return otherwise if user is None else scope_of(user)


def scope_of_tools(user: User, archive: bool | None, *, private: bool) -> Scope:
    """Return the scope of tools that serve no one run. With no user they keep the library, and see no run."""
    return Scope(OWNER, (), local=private) if user is None and not archive else scope_of(user, archive)


def as_stored(user: str) -> Scope:
    """Return the scope of a user as a trace names them."""
    return Scope(user, () if user == NOBODY else (user,))


def stored_name(user: Name) -> str:
    """Return a user's name as it is kept. One that holds a secret gives way to its digest."""
    user = str(user) if isinstance(user, int | UUID) and not isinstance(user, bool) else user
    if not isinstance(user, str) or not is_name(user):
        raise ClewError(
            f"{user!r:.60} cannot be a user: give a string of 1 to {ID_LIMIT} printable characters, no space at an end"
        )
    return stand_in(user) if user == NOBODY else mask_id(user)


def named_user(headers: Mapping[str, str]) -> str:
    """Return the user that an HTTP request names in Clew's own header; empty if none. Servers decode it as Latin-1."""
    return sent_name(headers.get(HEADER, "").encode("latin-1").decode(errors="backslashreplace"))


def sent_name(name: str) -> str:
    """Return a name that a client sent; empty if it is what programs send for everyone when they have none."""
    return "" if _PLACEHOLDER.fullmatch(name.strip()) else name.strip()


def is_name(user: str) -> bool:
    return 0 < len(user) <= ID_LIMIT and user.isprintable() and user == user.strip()


def user_of(store: Store, run: str) -> str | None:
    """Return a run's user; None if there is no such run, or its first line is broken."""
    start = store.runs.start(run)
    return start.user if start else None


def user_folder(user: str) -> str:
    """Return the folder, among the private entries, that holds a user's. The owner's are all the others."""
    return "" if user in (OWNER, NOBODY) else f"@{safe_name(user)}"


def folder_holding(ref: str, *, private: bool) -> str:
    """Return the `user_folder` of an entry's user, or else SHARED or LOCAL."""
    if not private:
        return SHARED
    return ref.partition("/")[0] if ref.startswith("@") and "/" in ref else LOCAL
