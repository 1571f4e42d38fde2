"""One run's trace, and the state that its records add up to."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec.structs import replace

from clew.errors import ClewError
from clew.store.history import extend_chain
from clew.store.interfaces import LOCK_SECONDS, Conflict, Cursor, Page, Runs
from clew.store.records import (
    Consultation,
    Cut,
    Edits,
    Finish,
    Item,
    Note,
    Overflow,
    Record,
    ReminderRecord,
    Request,
    Rewrite,
    Sent,
    Sequel,
    Short,
    Start,
    Usage,
    WrittenStory,
    tombstone,
)
from clew.store.refs import mentions, number_of, run_of, short
from clew.store.step import PROMPT_ROLES, Step

if TYPE_CHECKING:
    from clew.store.store import Store

USAGE_KEPT = 40  # reports; enough to learn a tokenizer's rates again after a restart
ITEMS_KEPT = 40  # the latest; a model that never deletes must not slow every cut


def banked(bank: Mapping[str, Item], record: Item | Consultation) -> dict[str, Item]:
    """Return the bank after a record."""
    if isinstance(record, Consultation):
        return {ref: item for ref, item in bank.items() if ref not in record.deletes}
    if record.forgotten:
        return dict(bank)
    kept = [
        old for old in bank.values() if old.kind != record.kind or (old.kind != "status" and old.text != record.text)
    ]
    return {item.ref: item for item in [*kept, record][-ITEMS_KEPT:]}


def standing(bank: Mapping[str, Item], steps: Container[str], abandoned: Container[str]) -> list[Item]:
    """Return the items whose steps are real, and were not taken back."""
    return [
        item
        for item in bank.values()
        if item.cites and all(ref in steps and ref not in abandoned for ref in item.cites)
    ]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Trace:
    def __init__(self, store: "Store", id: str) -> None:
        self.id = id
        self.start: Start | None = None
        self.order: list[Step] = []  # every step ever recorded, a fork's inherited ones first; it only grows
        self.steps: dict[str, Step] = {}  # the steps of `order`, to look up by ref
        self.path: list[Step] = []  # only those in the caller's latest history, one for each of its messages
        self.chain: list[str] = []  # of the path
        self.lineage = [id]  # with the runs that it inherits from
        self.abandoned: set[str] = set()  # refs of steps that the caller took back, unlike those it compacted
        self.removed: set[str] = set()  # those of them that it edited or deleted, which it cannot take up again
        self.doubtful: set[str] = set()  # those of the removed that it may only have dropped
        self._originals: dict[str, str] = {}  # by the ref of the shorter step that the caller put in their place
        self.removals = 0  # how often that has outdated what the ledger and the coach have read
        self.forgotten: set[str] = set()  # keys of the steps whose words must not be written again
        self.first_asked = ""  # the ref of the first request's newest step; what precedes it may be examples
        self.shadow = False  # its latest request went out unchanged, so the cut, notes and reminders may be unsent
        self.cut: Cut | None = None
        self.notes: dict[str, Note] = {}  # since the cut, by the step that carries them
        self.doses: dict[str | None, Note] = {}  # of lessons, by model
        self.reminders: list[ReminderRecord] = []
        self.sequels: dict[str, Sequel] = {}  # the latest of each reminder
        self.bank: dict[str, Item] = {}  # by ref, oldest first
        self.consulted: Consultation | None = None  # the latest on whether to remind
        self.story: WrittenStory | None = None  # the latest
        self.shorts: dict[str, Short] = {}
        self.edits: Edits | None = None
        self.request: Request | None = None  # the latest, until another record follows it
        self.usage: deque[Usage] = deque(maxlen=USAGE_KEPT)
        self.overflow: Overflow | None = None
        self.finish: Finish | None = None
        self.steps_written = 0  # by this object, for an import to report
        self.is_failed = False  # its latest request got no reply, so the same one again is a retry
        self.used: float | None = None  # when a request of this process last went to it, by `monotonic`
        self.cursor: Cursor | None = None  # after the records that it has read
        self.size = 0  # bytes that those take
        self.problem = ""  # why the run cannot be read, as of the last try
        self._store = store
        self._parent: tuple[str, Cursor] | None = None  # the run that it forked from, as that was read
        self._lost = False
        self._counts: Counter[str] = Counter()
        self._unsaved: list[Record] = []
        self._threads = threading.RLock()
        self._writers = threading.Lock()  # they queue here, so that one alone polls for the run's lock

    @property
    def saved(self) -> bool:
        return self.cursor is not None

    @property
    def saved_id(self) -> str:
        """The id under which the steps can be found: a fork with none of its own yet goes by its parent's."""
        return run_of(self.start.parent) if not self.saved and self.start and self.start.parent else self.id

    @property
    def deleted(self) -> bool:
        """Whether the run that holds the steps was deleted or rewritten. That stays so, though its id may come back."""
        if not self._lost and (held := (self.id, self.cursor) if self.cursor else self._parent):
            self._lost = not self._store.runs.holds(*held)
        return self._lost

    @property
    def briefs(self) -> dict[str, Note]:
        return {ref: note for ref, note in self.notes.items() if note.kind == "brief"}

    @property
    def told(self) -> list[Note | ReminderRecord]:
        """The doses, the reminders and the notes since the cut, as far as the model has seen them."""
        added: list[Note | ReminderRecord] = [*self.doses.values(), *self.notes.values(), *self.reminders]
        return [one for one in added if not one.shadow]

    def set_shadow(self, shadow: bool) -> None:
        """Enter or leave shadow mode. On leaving it, drop what was never sent, so that nothing takes it for seen."""
        if self.shadow and not shadow:
            self.cut, self.shorts, self.edits = None, {}, None
            self.notes = {ref: note for ref, note in self.briefs.items() if not note.shadow}
            self.doses = {model: dose for model, dose in self.doses.items() if not dose.shadow}
            self.reminders = [one for one in self.reminders if not one.shadow]
        self.shadow = shadow

    def reach(self) -> dict[str, float]:
        """Return, for itself and each run that it inherits from, the number of the last step that is its own."""
        inherited = self.order if len(self.lineage) > 1 else []
        return {**{run_of(step.ref): number_of(step.ref) for step in inherited}, self.id: math.inf}

    def with_originals(self, refs: Iterable[str]) -> tuple[str, ...]:
        """Return the refs, each followed by those of the longer steps that it stands for."""
        found = {}
        for ref in refs:
            while ref and ref not in found:
                found[ref], ref = True, self._originals.get(ref, "")
        return tuple(found)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Hold the trace still, with what other processes wrote taken in."""
        with self._threads:
            self.take(self._news())
            yield

    @contextmanager
    def writing(self, seconds: float = LOCK_SECONDS) -> Iterator[None]:
        """Hold the run against all other writers. Until it has the run, it keeps no reader waiting."""
        deadline = time.monotonic() + seconds
        try:
            if not self._writers.acquire(timeout=seconds):
                raise TimeoutError
            try:
                with self._store.locks.hold(self.id, deadline - time.monotonic()), self.reading():
                    yield
            finally:
                self._writers.release()
        except TimeoutError as error:
            raise ClewError(f"another process has held run {self.id} for {seconds} s; stop it") from error
        except OSError as error:
            raise self._store.unusable(error, f"run {self.id}") from error

    def replay(self) -> Iterator[Record]:
        """Take in the records one by one, to see the run as it stood after each. For a trace of the caller's own."""
        for record in self._news():
            self._take(record)
            yield record

    def next_ref(self, kind: str = "", ahead: int = 0) -> str:
        """Return the ref that the next step, `note`, `cut`, `reminder` or `item` gets."""
        return f"{self.id}:{kind}{self._counts[kind] + 1 + ahead}"

    def numbered(self, steps: Iterable[Step], time: str) -> list[Step]:
        """Return new steps as they are stored. The caller may still send forgotten words, and in a new place."""
        new = (replace(step, ref=self.next_ref(ahead=i), time=step.time or time) for i, step in enumerate(steps))
        return [tombstone(step) if step.key in self.forgotten else step for step in new]

    def append(self, *records: Record) -> None:
        """Write and apply records. A run is stored with its first step, so a mere look back leaves nothing."""
        if not records:
            return
        if self.saved or any(isinstance(record, Step) for record in records):
            if self._lost:
                raise Conflict(self.problem or f"run {self.id} was deleted or rewritten meanwhile; try again")
            self._advance(self._store.runs.append(self.id, [*self._unsaved, *records], self.cursor))
            self._unsaved.clear()
            self.steps_written += sum(isinstance(record, Step) for record in records)
        else:
            self._unsaved += records
        self.take(records)

    def take(self, records: Iterable[Record]) -> None:
        """Apply records without writing them."""
        try:
            for record in records:
                self._take(record)
        except BaseException:
            self._lost = True  # its cursor is past records that it lacks, so the run must be read again
            raise

    def _news(self) -> Sequence[Record]:
        try:
            return () if self._lost else self._advance(self._store.runs.read(self.id, self.cursor))
        except Conflict:
            self._lost = True
            return ()

    def _advance(self, page: Page) -> Sequence[Record]:
        self.cursor, self.size, self.problem = page.cursor, self.size + page.size, page.problem
        return page.records

    def _take(self, record: Record) -> None:
        if isinstance(record, Start):
            self.start = record
            self._parent, inheritance = _inheritance(self._store.runs, record.parent)
            for inherited in inheritance:
                self._apply(inherited)
                self.lineage += [inherited.id] if isinstance(inherited, Start) else []
            self.request = None
            if not record.aside:  # a task that is run again gets today's lessons
                self.doses.clear()
            return
        if isinstance(record, Step | Note | Cut | ReminderRecord | Item):
            # Read from the ref and not counted, so that a broken line never frees a number.
            number = record.ref.rpartition(":")[2]
            kind = number.rstrip("0123456789")
            self._counts[kind] = int(number.removeprefix(kind))
        self._apply(record)

    def _apply(self, record: Record) -> None:
        self.request = record if isinstance(record, Request) else None
        if isinstance(record, Sent):
            self.set_shadow(record.shadow)
        match record:
            case Step():
                self.steps[record.ref] = record
                self.order.append(record)
                self._follow(record)
                self.finish = None
                if record.forgotten:
                    self.forgotten.add(record.key)
            case Rewrite():
                self._rewrite(record)
            case Cut():
                self.cut, self.notes, self.shorts = None if record.forgotten else record, self.briefs, {}
            case Note(forgotten=False, kind="lessons"):
                self.doses[record.model] = record
            case Note(forgotten=False):
                self.notes[record.step] = record
            case ReminderRecord(forgotten=False):
                self.reminders.append(record)
            case Sequel():
                self.sequels[record.reminder] = record
            case Item() | Consultation():
                self.bank = banked(self.bank, record)
                if isinstance(record, Consultation) and record.phase == "remind":
                    self.consulted = record
            case WrittenStory(forgotten=False):
                self.story = record
            case Short():
                self.shorts[record.step] = record
            case Request():
                self.first_asked = self.first_asked or record.step
            case Edits():
                self.edits = record
            case Usage():
                self.usage.append(record)
            case Overflow():
                self.overflow = record
            case Finish():
                self.finish = record

    def _follow(self, step: Step) -> None:
        self.path.append(step)
        extend_chain(self.chain, step.key)

    def _rewrite(self, rewrite: Rewrite) -> None:
        self.abandoned.update(filter(None, [rewrite.abandoned, rewrite.prefill]))
        if rewrite.removed:
            self._remove(set(rewrite.removed))
        self.doubtful.update(rewrite.doubtful)
        self._originals |= rewrite.stand_ins
        if rewrite.restored:
            self.doubtful.difference_update(rewrite.restored)
            self.removed.difference_update(rewrite.restored)
            self.abandoned.difference_update(rewrite.restored)
            self.removals += 1
        old_path, old_chain = self.path, self.chain
        self.path, self.chain = [], []
        for piece in rewrite.history:
            if isinstance(piece, str):
                self.abandoned.discard(piece)
                if piece in self.steps:
                    self._follow(self.steps[piece])
            elif piece[0] == 0 and not self.path:
                self.path, self.chain = old_path[: piece[1]], old_chain[: piece[1]]
            else:
                for step in old_path[piece[0] : piece[1]]:
                    self._follow(step)

    def _remove(self, refs: set[str]) -> None:
        """Take steps out of play, with the story that read them, and the ledger and the notes that quote them."""

        def quotes(text: str) -> bool:
            return any(short(mention.ref) in shown for mention in mentions(text, self.id))

        shown = set(map(short, refs))
        self.removed |= refs
        self.abandoned |= refs
        if any(self.steps[ref].role not in PROMPT_ROLES for ref in refs & self.steps.keys()):
            self.removals += 1
            if self.story and any(step.ref in refs for step in self.order[: self.story.position]):
                self.story = None
        if self.cut and quotes(self.cut.ledger):
            self.cut, self.notes, self.shorts = None, self.briefs, {}
        self.notes = {ref: note for ref, note in self.notes.items() if refs.isdisjoint(note.cites)}


def _inheritance(runs: Runs, parent: str | None) -> tuple[tuple[str, Cursor] | None, list[Record]]:
    """Return how far the parent was read, and the ancestors' records, oldest first, each up to its heir's request."""
    generations: list[list[Record]] = []
    nearest, seen = None, set()
    while parent and parent not in seen:  # a damaged trace may be its own ancestor
        seen.add(parent)
        records: list[Record] = []
        reached, grandparent = False, None
        page = runs.read(run_of(parent))
        if page.cursor and not generations:
            nearest = run_of(parent), page.cursor
        for record in page.records:
            if reached and isinstance(record, Step | Rewrite | Finish):
                break
            if isinstance(record, Start):
                grandparent = record.parent
            records.append(record)
            reached = reached or (isinstance(record, Step) and record.ref == parent)
        generations.append(records)
        parent = grandparent
    return nearest, [record for records in reversed(generations) for record in records]
