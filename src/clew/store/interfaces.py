"""What a storage back end provides, and the names of all that a store holds. `tests/store/` tests the contract."""

import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from enum import StrEnum
from typing import TYPE_CHECKING, Literal, NamedTuple, NewType, Protocol

from msgspec import Struct

from clew.errors import ClewError
from clew.store.records import Record, Start

if TYPE_CHECKING:
    from clew.store.trace import Trace

LOCK_SECONDS = 30  # far longer than any step takes, so a holder this slow is stuck
Cursor = NewType("Cursor", str)  # a place in a run or a log, which only its back end can read
Users = Sequence[str] | None  # whose runs a query may return; None is everyone's
Level = Literal["fault", "warning", "ok"]

FIX_CACHE = "run `clew doctor --fix`; a cache holds nothing that the traces and the entries do not"


class Cache(StrEnum):
    """Every cache. Raise its number when its contents change, and each store rebuilds it.

    `forget` and `prune` delete each one that no `View` keeps, so a new cache cannot hold on to forgotten words.
    """

    CATALOGUE = "runs-3.sqlite"
    STEPS = "recall-3"
    ENTRIES = "entries-1"
    SLIPS = "experience-5.sqlite"
    FINDINGS = "findings-2"  # migrate it instead: it holds what a model was paid for, and keeps deleted lessons away
    EPISODES = "episodes-2"
    SUMMARIES = "summaries-1"  # an agent's own, from when it is written until the agent has compacted
    ANSWERS = "answers-1"
    LISTING = "library-3"
    MARKS = "said"  # digests and times, without words
    WORKSHOP = "workshop"
    CHECKS = "checks"


class Space(StrEnum):
    """The documents that cannot be rebuilt."""

    JOURNAL = "journal"
    REVIEW = "review"
    CALLS = "calls"
    FORGETTING = "forgetting"
    USAGE = ""  # its one document is at the top


class Lock(StrEnum):
    """Every lock but those of runs, which go by their ids."""

    LIBRARY = "library:write"
    LEARNING = "learning:all"
    FORGET = "forget:all"
    STEPS = "recall:write"
    ENTRIES = "entries:write"
    SLIPS = "experience:write"
    CALLS = "the calls"
    DOSES = "doses"
    MARKS = "hooks:said"


class Conflict(ClewError):
    """A run is not as it was read: it was deleted, rewritten or appended to."""


class RunHead(NamedTuple):
    id: str
    version: str  # differs after any write
    size: int  # bytes
    written: float  # seconds since 1970


class Page(NamedTuple):
    records: Sequence[Record]
    cursor: Cursor | None  # after them; None while the run has nothing
    size: int = 0  # bytes that they take
    more: bool = False  # the limit was reached
    problem: str = ""  # why the run cannot be read


class UnreadableRun(NamedTuple):
    name: str
    id: str  # as far as its name tells
    parent: str | None  # the step that it forked from, which even a newer format gives


class PrunedRun(Struct, frozen=True):
    """What stays of a user's pruned run: forgetting the user must find what quotes it, and no one else gets its id."""

    run: str
    user: str
    steps: int  # the number of its last


class Runs(Protocol):
    """The records of every run. Reading takes no lock and writes nothing; a writer holds the run's lock."""

    def ids(self) -> list[str]:
        """List every run, in no order."""

    def heads(self, users: Users) -> list[RunHead]:
        """List the runs, the latest written first."""

    def head(self, run: str) -> RunHead | None: ...

    def exists(self, run: str) -> bool: ...

    def start(self, run: str) -> Start | None:
        """Return the first record; None if there is no such run, or that record is broken."""

    def read(self, run: str, after: Cursor | None = None, limit: float = math.inf) -> Page:
        """Return about `limit` bytes of records, skipping broken ones. Raises Conflict unless `holds`."""

    def holds(self, run: str, cursor: Cursor) -> bool:
        """Return whether all that was read up to a cursor is still there."""

    def append(self, run: str, records: Sequence[Record], at: Cursor | None) -> Page:
        """Add records, which then outlive this process. Raises Conflict unless `at` is the run's end."""

    def rewrite(self, run: str, records: Sequence[Record]) -> None:
        """Replace a run atomically. Give its `Start` a later edition, and no earlier cursor holds."""

    def delete(self, run: str, keep: PrunedRun | None = None) -> None:
        """Delete a run, and what was kept of an earlier one with its id unless `keep` is given."""

    def pruned(self, run: str) -> PrunedRun | None: ...

    def pruned_of(self, user: str) -> list[PrunedRun]: ...

    def unreadable(self) -> list[UnreadableRun]: ...


class Diagnosis(Struct, frozen=True):
    level: Level
    kind: str  # a name for scripts, which docs/operating.md lists
    text: str
    mend: str = ""  # how to fix it; scripts know the field by this name
    path: str = ""  # the file or folder that it is about


def fault(kind: str, path: object, text: str, fix: str) -> Diagnosis:
    """Report that something does not work, or is lost or exposed."""
    return Diagnosis("fault", kind, text, fix, str(path))


def warning(kind: str, path: object, text: str, fix: str) -> Diagnosis:
    """Report that Clew works, though less well, or will fix it by itself."""
    return Diagnosis("warning", kind, text, fix, str(path))


def corrupt_cache(path: object, damage: str) -> Diagnosis:
    return fault("corrupt-cache", path, f"it is corrupt: {damage}", FIX_CACHE)


def ok(kind: str, text: str) -> Diagnosis:
    return Diagnosis("ok", kind, text)


def relayed(level: Level, kind: str, path: object, error: Exception) -> Diagnosis:
    """Report one of Clew's own errors, which name the cause and then the fix."""
    cause, _, fix = str(error).removeprefix(str(path)).lstrip(": ").rpartition("; ")
    if cause:
        return Diagnosis(level, kind, cause, fix, str(path))
    if fix.endswith(": upgrade Clew"):
        return Diagnosis(level, "newer-format", f"it {fix.rpartition(': ')[0]}", "upgrade Clew", str(path))
    return Diagnosis(level, kind, fix, "fix it", str(path))


class View(Protocol):
    """A cache of runs or entries that is too costly to delete. `Memory.views` lists them all."""

    @property
    def name(self) -> str:
        """Its `Cache`, followed by `/` and the checkout if each has its own."""

    def sync(self) -> object:
        """Catch up with its source."""

    def purge(self) -> object:
        """Remove every word that its source has lost."""

    def check(self) -> Iterable[Diagnosis]:
        """Report damage, and write nothing."""

    def close(self) -> None:
        """Let go of what it has open, until it is next used."""


class Among(NamedTuple):
    """The runs that a look-up may return."""

    users: Users
    conversation: str | None = None  # None is any


class Catalogue(View, Protocol):
    """An index of runs, which says what few of them are worth comparing with a history."""

    def add(self, trace: "Trace", newest: int) -> None:
        """Mark a run with its `newest` steps. The caller holds its lock."""

    def judged(self, trace: "Trace") -> None:
        """Record the verdicts on a run's reminders."""

    def rewritten(self, run: str) -> None:
        """Record that a run was rewritten. Its marks are digests and stay, so that it is still recognised."""

    def heads(self, users: Users) -> list[RunHead]:
        """List the runs as of their last steps, the latest first. It is quicker than `Runs.heads`."""

    def version(self) -> object:
        """Return a value that differs after any write, by any process."""

    def latest(self, among: Among) -> list[str]:
        """Return the few runs that were written last."""

    def marked(self, digests: Sequence[str], among: Among) -> list[str]:
        """Return the latest runs with the last of these marks that any run has."""

    def ending_in(self, digests: Sequence[str], among: Among) -> list[tuple[str, float]]:
        """Return the latest runs that end in one of these digests, each with its time."""

    def verdicts(self, cue: str, since: str) -> list[tuple[str, str]]:
        """Return the subject and the verdict of a cue's latest reminders in any run, newest first."""


class Lines(NamedTuple):
    lines: list[bytes]  # whole ones, without their ends
    cursor: Cursor | None
    restarted: bool = False  # the log was replaced or deleted, so these are from its start


class Documents(Protocol):
    """Small values and logs. A space is a `Space` or a `Cache`, perhaps followed by `/` and a checkout."""

    def get(self, space: str, key: str) -> bytes | None: ...

    def put(self, space: str, key: str, value: bytes | None) -> None:
        """Replace a document atomically, or delete it."""

    def append(self, space: str, key: str, line: bytes) -> None: ...

    def lines(self, space: str, key: str, after: Cursor | None = None) -> Lines: ...

    def rename(self, space: str, key: str, new: str) -> None: ...

    def keys(self, space: str) -> list[str]:
        """List the keys in no order. Those of every checkout are included, as `checkout/key`."""

    def version(self, space: str, key: str) -> str | None:
        """Return a value that differs after any write; None if there is no such document."""

    def place(self, space: str, key: str) -> str:
        """Return where a person finds a document, for messages."""

    def drop_caches(self, keep: Collection[str]) -> None:
        """Delete every cache but those named, of any version."""

    def drop_drafts(self) -> None:
        """Delete whatever an interrupted `put` left. One that is under way may fail."""


class Locks(Protocol):
    """Locks between processes and threads, which die with their holder. A name is a `Lock` or a run's id."""

    def hold(self, name: str, seconds: float = LOCK_SECONDS) -> AbstractContextManager[None]:
        """Hold a lock, or raise TimeoutError after waiting that long."""

    def is_held(self, name: str) -> bool: ...

    def discard(self, run: str) -> None:
        """Leave nothing of a deleted run's lock, since even an id may be a user's name."""
