"""What earlier runs have learnt about their tools, and what that predicts for this one."""

import math
import re
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field

from clew.coach.fixes import Course
from clew.coach.shapes import program_key
from clew.coach.slips import SEVERAL, Pitfall, Slip, gather
from clew.ledger.reading import Pairing, moves
from clew.ledger.speakers import is_from_user, voice
from clew.store.files.runs import Log
from clew.store.files.sqlite import Database
from clew.store.records import NOBODY
from clew.store.slips import SCHEMA, SlipTable, Witness
from clew.store.step import Step
from clew.store.store import Store
from clew.store.traces import Traces
from clew.store.users import user_of

RUN_COST = 2000  # what opening and storing a run counts for, in bytes read
UNFINISHED = -1  # in place of the size of a trace that was not read to its end


class Bookmark(Struct):
    """How far a trace has been read, and all that is needed to read on."""

    offset: int = 0
    edition: int | None = None
    time: str = ""
    course: Course = field(default_factory=Course)
    reply: Step | None = None  # the agent's latest, whose results may be yet to come


def follow(table: SlipTable, store: Store, run: str, size: int, budget: float) -> tuple[int, bool]:
    """Take in about `budget` bytes of a trace whose size is given; returns how many, and whether all."""
    stored = table.place(run)
    bookmark = msgspec.json.decode(stored, type=Bookmark) if stored else Bookmark()
    log = Log(store.trace_file(run), bookmark.offset, bookmark.edition)
    if log.lost:
        table.drop(run)
        bookmark, log = Bookmark(), Log(log.path)
    if not log.path.exists():
        table.drop(run)
        return RUN_COST, True
    user = user_of(store, run)
    table = table.of(NOBODY if user is None else user)
    start, pairing = log.offset, Pairing()
    slips: dict[str, Slip] = {}
    tries: dict[str, str | None] = {}
    for move in moves(bookmark.reply, 0) if bookmark.reply else ():
        pairing.called(move)
    for record in log.read():
        if isinstance(record, Step) and not record.forgotten:
            _take(record, bookmark, pairing, slips, tries)
        if log.offset - start >= budget:
            size = UNFINISHED
            break
    bookmark.offset, bookmark.edition = log.offset, log.edition
    project = bookmark.course.project
    table.put_run(run, size, project, bookmark.time, msgspec.json.encode(bookmark))
    table.put_slips(run, project, bookmark.time, slips.values())
    table.put_tries(run, project, bookmark.time, tries)
    return log.offset - start + RUN_COST, size != UNFINISHED


def _take(
    step: Step, bookmark: Bookmark, pairing: Pairing, slips: dict[str, Slip], tries: dict[str, str | None]
) -> None:
    bookmark.time = step.time or bookmark.time
    match voice(step):
        case "agent":
            bookmark.reply = step
            for move in moves(step, 0):
                pairing.called(move)
        case "user" if not bookmark.course.task and is_from_user(step):
            bookmark.course.task = step.key
        case "tool" if attempt := pairing.answered(step):
            outcome = bookmark.course.take(attempt)
            slips.update((slip.ref, slip) for slip in filter(None, [outcome.slip, *outcome.fixed]))
            for key in outcome.slip.keys if outcome.slip else outcome.sound_keys:
                if outcome.slip or not any(folder in key for folder in bookmark.course.made):  # it took the precaution
                    tries.setdefault(key, outcome.slip.ref if outcome.slip else None)


FILE = "experience-4.sqlite"  # raise the number when what is learnt changes, and every store learns again
QUICK_BYTES = 200_000  # of traces, read at a go when a request may be waiting: two or three runs
T = TypeVar("T")


class Experience:
    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        self._path = traces.store.cache / FILE
        self._database = Database(traces.store, self._path, SCHEMA, self._opened)
        self._unread: list[tuple[str, int]] = []  # runs with their sizes, the latest last
        self._lock = threading.RLock()

    def pitfalls(self, project: str | None = None, *, least: int = SEVERAL) -> list[Pitfall]:
        """All that so many of the owner's runs met, in a project or any, commonest first. It reads what is unread."""
        self.catch_up(math.inf)
        return gather(self.use(lambda table: table.slips(project, limit=-1)), least)

    def catch_up(self, budget: float = QUICK_BYTES, *, but_runs: Collection[str] = ()) -> bool:
        """Read about so many bytes of what is new, the latest runs first, and say whether that was all."""
        return self.use(lambda table: self._catch_up(table, budget, but_runs))

    def purge(self) -> None:
        """Forget everything. What the traces still hold is learnt again."""
        if self._path.exists():
            with self._lock, self._traces.store.lock("experience:write", math.inf):
                self._unread = []
                self.use(SlipTable.clear)

    def drop(self, runs: Collection[str]) -> None:
        """Take in that these runs were deleted, without reading the others."""

        def work(table: SlipTable) -> None:
            with self._traces.store.lock("experience:write", math.inf):
                with table.writing():
                    for run in runs:
                        table.drop(run)
                table.shrink()

        if self._path.exists():
            self.use(work)

    def use(self, work: Callable[[SlipTable], T]) -> T:
        with self._lock:
            return self._database.use(work)

    def close(self) -> None:
        self._database.close()

    def _catch_up(self, table: SlipTable, budget: float, but_runs: Collection[str]) -> bool:
        store, patient = self._traces.store, budget == math.inf
        if patient or not self._unread:
            sizes, read = self._traces.catalogue.sizes(), table.sizes()
            changed = [(run, size) for run, size in sizes.items() if size != read.pop(run, 0) and run not in but_runs]
            self._unread = [*reversed(changed), *((deleted, 0) for deleted in read)]
        if self._unread:  # but another thread or process may be doing the same
            with suppress(TimeoutError), store.lock("experience:write", math.inf if patient else 0), table.writing():
                while self._unread and budget > 0:
                    spent, finished = follow(table, store, *self._unread[-1], budget)
                    budget -= spent
                    if finished:
                        self._unread.pop()
        return not self._unread

    def _opened(self, db: sqlite3.Connection) -> SlipTable:
        self._unread = []
        return SlipTable(db)


SURE = 0.8  # of the runs that tried a thing, the share that must have slipped
LIKELY = 0.5  # the same for a line of a script
COMMON = 0.2  # of a project's runs, the share that makes a pitfall worth telling before there is a sign of it
COMMON_ANYWHERE = 0.5  # the same of all runs, while this one's project is not known
TASK_READ = 20_000  # characters
ANY_PROJECT = {"src", "lib", "app", "pkg", "cmd", "packages", "source", "internal"}
_WORD = re.compile(r"[\w-]{3,}")


class Prospect(NamedTuple):
    pitfall: Pitfall
    common: bool  # so that it is told at once
    signs: frozenset[str]  # otherwise, at the first of these


def project_named(table: SlipTable, task: str) -> str:
    """The known project that a task names most often."""
    words = Counter(word for word in _WORD.findall(task[:TASK_READ].lower()) if word not in ANY_PROJECT)
    return max(sorted(table.projects(words)), key=words.__getitem__, default="")


def foreseen(table: SlipTable, keys: Sequence[str], project: str, own: Collection[str]) -> Pitfall | None:
    """What an action with these keys is likely to meet. A project's own runs outrank all others."""
    suspect = table.suspect(keys)
    for key in (key for key in keys if key in suspect):
        near = [one for one in table.witnesses(key, project) if one.run not in own]
        # That a program is missing under another name is a hint, which holds only within a project.
        far = [] if near or key.startswith("runs ") else table.witnesses(key, None)
        if slips := _slipped(near or [one for one in far if one.run not in own]):
            pitfall = Pitfall(slips)
            same_ground = bool(near) or slips[0].program.startswith("/")  # that program is the same in every project
            if pitfall.support >= (1 if same_ground and _is_conclusive(slips[0]) else SEVERAL):
                return pitfall
    return None


def prospects(table: SlipTable, project: str, own: Collection[str]) -> list[Prospect]:
    """The pitfalls that several of the project's latest runs met, and that none has since found gone."""
    found: dict[str, Prospect] = {}
    for scope, share in [*([(project, COMMON)] if project else []), (None, COMMON_ANYWHERE)]:
        runs = set(table.runs(scope)).difference(own)
        for pitfall in gather(slip for slip in table.slips(scope) if slip.run in runs):
            of_files = pitfall.slips[0].kind == "hung" and pitfall.slips[0].signs  # which most runs never come near
            common = not of_files and pitfall.support >= share * len(runs)
            if (common or pitfall.signs) and _still_holds(table, pitfall, project, own):
                found.setdefault(pitfall.subject, Prospect(pitfall, common, _signs(table, pitfall)))
    return list(found.values())


def _still_holds(table: SlipTable, pitfall: Pitfall, project: str, own: Collection[str]) -> bool:
    latest = pitfall.slips[0]
    if pitfall.fix is None and not _is_misuse(latest):
        return False
    if latest.kind in ("hung", "rejected"):  # it goes with the arguments, which no two runs share
        return True
    tried = table.witnesses(latest.keys[0], project or None) or table.witnesses(latest.keys[0], None)
    return bool(_slipped([one for one in tried if one.run not in own]))


def _signs(table: SlipTable, pitfall: Pitfall) -> frozenset[str]:
    """A tool that every run uses is a sign of nothing."""
    latest = pitfall.slips[0]
    if latest.kind != "rejected":
        return pitfall.signs
    return frozenset(sign for sign in pitfall.signs if table.leads_to(sign, program_key(latest.program)) >= SURE)


def _slipped(witnesses: list[Witness]) -> tuple[Slip, ...]:
    """Their slips, if the latest and nearly all of them slipped."""
    slips = tuple(one.slip for one in witnesses if one.slip and not one.slip.passed)
    if slips and slips[0].kind == "crashed":  # the rest of a script counts too, so one run that got by proves less
        return slips if len(slips) > LIKELY * len(witnesses) else ()
    return slips if slips and witnesses[0].slip is slips[0] and len(slips) >= SURE * len(witnesses) else ()


def _is_conclusive(slip: Slip) -> bool:
    """Whether one run is evidence enough. Files and records come and go, and what a run installed may have stayed."""
    if slip.fix and slip.fix.prepares:
        return False
    return slip.kind == "hung" or _is_misuse(slip)


def _is_misuse(slip: Slip) -> bool:
    """A program or an option that is not there, as against a push or a checkout that was refused on the day."""
    return slip.never_started or (slip.kind == "refused" and slip.culprit.startswith("-"))
