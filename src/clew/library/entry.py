"""An entry, as read from its file, and how it gains standing by use and loses it with age."""

import hashlib
import logging
import math
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct, field

from clew.decoding import as_list
from clew.library.document import Document, decode
from clew.library.refs import MENTIONS, body_links, is_overview, target_of
from clew.store.interfaces import Cursor, Space
from clew.store.store import Store
from clew.times import utc_iso
from clew.words import clip, squeeze

Maturity = Literal["draft", "validated", "core"]
SIZE_LIMIT = 1_000_000  # bytes of one file; a book, and no longer a note
FIRST_IMPORTANCE = 50.0
SUMMARY_LENGTH = 200  # characters of the first line, where no summary is given
HARNESS = "clew_harness"  # the field that marks a promoted harness, with a digest of its text as it was promoted
LESSON = "clew_lesson"  # the field that marks a lesson, and holds its kind, status and evidence
# The fields that tell of a file's making and use, under our names and other tools'. None states a fact.
BOOKKEEPING = {"id", "author", "updated_by", "by_model", "sources", "superseded", "clew_import", "archived", "maturity"}
BOOKKEEPING |= {"created", "createdAt", "date", "updated", "updatedAt", "modified"}
BOOKKEEPING |= {"importance", "recency", "accessCount", "updateCount", "clew_file", HARNESS, LESSON}

# These are ByteRover's (arXiv 2604.01599).
USE, UPDATE, MOST = 3.0, 5.0, 100.0  # importance
DAILY_DECAY = 0.995
RECENCY_DAYS = 30
VALIDATED_FROM, VALIDATED_DOWN_TO = 65, 35
CORE_FROM, CORE_DOWN_TO = 85, 60
BOOST: dict[Maturity, float] = {"draft": 0.85, "validated": 1.0, "core": 1.15}
FADED = 35  # importance under which a draft has decayed
STALE_DAYS: dict[Maturity, float] = {"draft": 60, "validated": 120, "core": math.inf}
NEAR_TIE = 0.03  # the share of its relevance that the lowest standing costs an entry
ONE_USE = timedelta(hours=1)  # asking again within this is the same use, or a loop could make anything core
_LOG = Space.USAGE, "usage.jsonl"
logger = logging.getLogger("clew")


class Citation(Struct, frozen=True, omit_defaults=True):
    ref: str  # a step, a file or an address
    quote: str = ""  # a line of it, since a teammate's clone has no traces


class Superseded(Struct, frozen=True, omit_defaults=True):
    """A fact that the entry used to state."""

    text: str
    since: str = ""
    until: str = ""
    by: str = ""  # the fact that took its place


class Relation(Struct, frozen=True):
    kind: str
    ref: str


class Entry(Struct, frozen=True):
    ref: str
    title: str
    text: str
    summary: str = ""
    tags: tuple[str, ...] = ()
    relations: tuple[Relation, ...] = ()
    sources: tuple[Citation, ...] = ()
    files: dict[str, str] = field(default_factory=dict)  # of the project, each with its digest when it was cited
    superseded: tuple[Superseded, ...] = ()
    author: str = ""
    updated_by: str = ""
    by_model: bool = False  # a model wrote it, and no person has updated it
    created: str = ""  # times are ISO 8601, and empty if the file gives none
    updated: str = ""
    archived: str = ""
    importance: float = FIRST_IMPORTANCE  # when it was last updated, before any use
    maturity: Maturity = "draft"
    id: str = ""  # what its uses are kept under, so that they follow a rename
    private: bool = False
    version: str = ""  # a digest of the file
    problem: str = ""  # what a person should fix in the file
    is_harness: bool = False  # it states no fact, so it is never recalled, merged or aged
    lesson: Any = None  # that field as it is written, if the entry has it

    @property
    def is_recalled(self) -> bool:
        """A lesson is only while it is active. A proposal may be a tool's words, which nobody has read."""
        if self.lesson is not None:
            return isinstance(self.lesson, dict) and self.lesson.get("status") == "active" and not self.archived
        return not self.is_harness

    @property
    def gist(self) -> str:
        """The summary, or the first line that is not a heading."""
        lines = (line for line in self.text.splitlines() if line.strip() and not line.startswith(("#", "<!--")))
        return self.summary or clip(squeeze(next(lines, "")), SUMMARY_LENGTH)


def read_entry(ref: str, data: bytes, *, private: bool) -> Entry:
    """Read any bytes as an entry. The fields of ByteRover, Obsidian and Claude Code's notes are read as our own."""
    document = decode(data[:SIZE_LIMIT])
    fields, problem = document.fields()

    def one(*names: str) -> str:
        return squeeze(next((text for name in names for text in _texts(fields.get(name))), ""))

    dates = one("created", "createdAt", "date"), one("updated", "updatedAt", "modified")
    created, updated = map(utc_iso, dates)
    tags = (tag.strip(" #") for name in ("tags", "keywords", "aliases") for tag in _listed(fields.get(name)))
    maturities: dict[str, Maturity] = {"validated": "validated", "core": "core"}
    return Entry(
        ref=ref,
        title=one("title") or _heading(document.body) or one("name") or _from_name(ref),
        text=_without_blank_ends(document.body),
        summary=one("summary", "description"),
        tags=tuple(dict.fromkeys(filter(None, tags))),
        relations=_relations(ref, fields, "" if HARNESS in fields else document.body),
        sources=tuple(Citation(**item) for item in _records(fields.get("sources"), "ref", "quote")),
        files=_files(fields.get("files")),
        superseded=tuple(
            Superseded(**item) for item in _records(fields.get("superseded"), "text", "since", "until", "by")
        ),
        author=one("author"),
        updated_by=one("updated_by"),
        by_model=one("by_model").lower() == "true",
        created=created or updated,
        updated=updated or created,
        archived="" if one("archived").lower() in ("false", "no") else utc_iso(one("archived")) or one("archived"),
        importance=_importance(one("importance")),
        maturity=maturities.get(one("maturity").lower(), "draft"),
        id=one("id") or ref,
        private=private,
        version=version_of(data),
        problem=_problem(data, document) or problem or _unclear(dates),
        is_harness=HARNESS in fields,
        lesson=fields.get(LESSON),
    )


def version_of(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=6).hexdigest()


def _problem(data: bytes, document: Document) -> str:
    if len(data) > SIZE_LIMIT:
        return f"it is over {SIZE_LIMIT:,} bytes, and only its start is read; split it"
    return document.obstacle


def _without_blank_ends(body: str) -> str:
    lines = body.split("\n")
    filled = [number for number, line in enumerate(lines) if line.strip()]
    return "\n".join(lines[filled[0] : filled[-1] + 1]) if filled else ""


def _unclear(dates: tuple[str, ...]) -> str:
    unread = (date for date in dates if re.match(r"\d\d?[-/]\d\d?[-/]\d\d", date) and not utc_iso(date))
    return next((f"its date {date:.30} does not tell day from month; write it like 2026-03-01" for date in unread), "")


def _relations(ref: str, fields: dict[str, Any], body: str) -> tuple[Relation, ...]:
    typed = fields.get("relations")
    groups = [("related", fields.get("related")), *(typed.items() if isinstance(typed, dict) else [("related", typed)])]
    stated = [Relation(str(kind), target_of(text)) for kind, texts in groups for text in _texts(texts) if text.strip()]
    named = {relation.ref for relation in stated}
    mentioned = [Relation(MENTIONS, target) for target in body_links(body, ref) if target not in named]
    return tuple(dict.fromkeys(stated + mentioned))


def _texts(value: object) -> list[str]:
    return [item for item in as_list(value) if isinstance(item, str) and item]


def _listed(value: object) -> list[str]:
    return value.split(",") if isinstance(value, str) else _texts(value)


def _records(value: object, first: str, *others: str) -> list[dict[str, str]]:
    """Return the items of a list, where a bare text stands for the first field."""
    items = (item if isinstance(item, dict) else {first: item} for item in as_list(value))
    records = ({name: item[name] for name in (first, *others) if isinstance(item.get(name), str)} for item in items)
    return [record for record in records if record.get(first)]


def _files(value: object) -> dict[str, str]:
    if isinstance(value, dict):
        return {str(path): digest if isinstance(digest, str) else "" for path, digest in value.items()}
    return dict.fromkeys(_texts(value), "")


def _importance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 100:
            return float(text)
    return FIRST_IMPORTANCE


def _heading(body: str) -> str:
    first = body.lstrip().partition("\n")[0]
    return squeeze(first[2:]) if first.startswith("# ") else ""


def _from_name(ref: str) -> str:
    name = (ref.rpartition("/")[0] or "library" if is_overview(ref) else ref[:-3]).rpartition("/")[2]
    words = squeeze(name.replace("-", " ").replace("_", " "))
    return words[:1].upper() + words[1:]


class Standing(Struct, frozen=True):
    importance: float
    recency: float  # from 1 for an entry that was just updated or used, down to 0
    maturity: Maturity  # what `tidy` would write
    idle_days: float

    @property
    def weight(self) -> float:
        """What to multiply relevance by. It can reorder near-ties alone."""
        merit = (self.importance / MOST + self.recency) / 2 * BOOST[self.maturity] / BOOST["core"]
        return 1 - NEAR_TIE * (1 - merit)

    @property
    def has_decayed(self) -> bool:
        return self.idle_days > STALE_DAYS[self.maturity] or (self.maturity == "draft" and self.importance < FADED)


def standing(entry: Entry, uses: Sequence[datetime], now: datetime) -> Standing:
    """Return an entry's standing. Ages come from the dates in the file, so a clone has the same."""
    updated = datetime.fromisoformat(entry.updated) if entry.updated else now
    value, then = 0.0, min([updated, *uses])
    for time, gain in sorted([(updated, entry.importance), *((use, USE) for use in uses)]):
        value, then = min(_decayed(value, then, time) + gain, MOST), time
    value, idle = _decayed(value, then, now), _days(then, now)
    recency = math.exp(-(idle if entry.updated or uses else RECENCY_DAYS) / RECENCY_DAYS)
    return Standing(round(value, 1), round(recency, 3), _maturity(entry.maturity, round(value, 1)), idle)


def after_update(entry: Entry, now: datetime) -> float:
    """Return the importance to write with an update. One machine's uses stay out of a shared file."""
    return min(standing(entry, (), now).importance + UPDATE, MOST)


def _maturity(was: Maturity, importance: float) -> Maturity:
    if importance >= (CORE_DOWN_TO if was == "core" else CORE_FROM):
        return "core"
    return "validated" if importance >= (VALIDATED_FROM if was == "draft" else VALIDATED_DOWN_TO) else "draft"


def _decayed(importance: float, since: datetime, until: datetime) -> float:
    return importance * math.pow(DAILY_DECAY, _days(since, until))


def _days(since: datetime, until: datetime) -> float:
    return max((until - since).total_seconds() / 86400, 0)


class EntryUse(msgspec.Struct, frozen=True):
    entry: str  # its id
    time: Annotated[datetime, msgspec.Meta(tz=True)]


class UsageLog:
    """When each entry was used. It is kept apart from the entries, so that reading never changes a tracked file."""

    def __init__(self, store: Store) -> None:
        self._documents = store.documents
        self._times: defaultdict[str, list[datetime]] = defaultdict(list)
        self._cursor: Cursor | None = None
        self._lock = threading.Lock()

    def of(self, entry: Entry) -> Sequence[datetime]:
        with self._lock:
            with suppress(OSError):
                self._catch_up()
            return tuple(self._times.get(entry.id, ()))

    def record(self, entries: Iterable[Entry], now: datetime) -> None:
        try:
            for entry in entries:
                if all(abs(now - use) >= ONE_USE for use in self.of(entry)[-1:]):
                    self._documents.append(*_LOG, msgspec.json.encode(EntryUse(entry.id, now)))
        except OSError as error:
            logger.warning("cannot write %s: %s", self._documents.place(*_LOG), error.strerror)

    def forget(self, entry: Entry) -> None:
        """Remove an entry's uses. The caller holds the library's lock."""
        if self.of(entry):
            own = b'{"entry":%s,' % msgspec.json.encode(entry.id)
            lines = self._documents.lines(*_LOG).lines
            self._documents.put(*_LOG, b"".join(line + b"\n" for line in lines if not line.startswith(own)))

    def _catch_up(self) -> None:
        lines, self._cursor, restarted = self._documents.lines(*_LOG, self._cursor)
        if restarted:
            self._times.clear()
        for line in lines:
            with suppress(msgspec.DecodeError, UnicodeError):
                use = msgspec.json.decode(line, type=EntryUse)
                self._times[use.entry].append(use.time)
