"""What each run was found to teach, and the cache that keeps it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path

import msgspec
from msgspec import Struct

from clew.ledger.speakers import task_of
from clew.library.entry import Citation
from clew.library.lessons import LessonKind
from clew.store.disk import write_atomically
from clew.store.files.runs import Log
from clew.store.files.sqlite import warn_corrupt
from clew.store.history import digest
from clew.store.records import Finish, Note, Reminder, Sequel, Start
from clew.store.step import Step
from clew.store.store import Store
from clew.words import squeeze


class Finding(Struct, frozen=True, omit_defaults=True, kw_only=True):
    kind: LessonKind
    subject: str  # equal for two that surely teach the same
    trigger: str  # the situation, as it reads after "When"; empty if it always holds
    advice: str  # a tool's words go on lines that start with ">"
    reason: str
    run: str
    sources: tuple[Citation, ...]  # the steps that show it, each with a line
    time: str = ""  # of the first of those steps
    topics: tuple[str, ...] = ()  # words that mark the run's task
    project: str = ""  # that the run worked in, where that bears on the advice
    form: str = ""  # equal for two whose advice differs only in its examples; empty if it has none
    notable: bool = False  # it is worth a person's eye though no other run bears it out
    local: bool = False  # what it advises could not be run somewhere else
    by_model: bool = False
    from_tool: bool = False  # its substance came from a tool's output, so it counts towards no bar


FOLDER = "findings-2"  # raise the number when what is found changes, and every store reads its runs again
LOCK = "learning:all"  # held by whoever writes here


class RunFindings(Struct, frozen=True, omit_defaults=True, kw_only=True):
    run: str
    size: int  # of its trace
    time: str = ""
    task: str = ""  # a digest, which forks, subagents and repeated trials share; empty for a side call
    lineage: tuple[str, ...] = ()  # the runs whose steps it drew on
    project: str = ""
    topics: tuple[str, ...] = ()
    dictated: tuple[str, ...] = ()  # refs of the calls that a tool spelt out first
    findings: tuple[Finding, ...] = ()
    distilled: int = 0  # the size at which a model read it
    guidelines: tuple[Finding, ...] = ()  # what the model found
    merged: bool = False  # the library has had its findings


def readings(store: Store) -> Iterator[RunFindings]:
    for file in sorted((store.cache / FOLDER).glob("*.json")):
        try:
            yield msgspec.json.decode(file.read_bytes(), type=RunFindings)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            warn_corrupt(file, error)
            file.unlink()


def keep(store: Store, new: Iterable[RunFindings]) -> None:
    (store.cache / FOLDER).mkdir(mode=0o700, exist_ok=True)
    for reading in new:
        write_atomically(_file(store, reading.run), msgspec.json.encode(reading))


def drop(store: Store, run: str) -> None:
    _file(store, run).unlink(missing_ok=True)


def drop_others(store: Store) -> None:
    """What another version left, and what a crash did."""
    for file in store.cache.glob("findings-*/*"):
        if file.parent.name != FOLDER or file.suffix != ".json":
            file.unlink()


def _file(store: Store, run: str) -> Path:
    return store.cache / FOLDER / store.trace_file(run).with_suffix(".json").name


@dataclass
class Account:
    run: str = ""
    time: str = ""
    model: str | None = None
    task: str = ""  # a digest; empty for a fork, whose task is in its parent's file
    success: bool | None = None
    steps: list[Step] = field(default_factory=list)
    tellings: list[tuple[int, Note | Reminder]] = field(default_factory=list)  # each after so many steps
    verdicts: dict[str, str] = field(default_factory=dict)  # by reminder

    @cached_property
    def said(self) -> str:
        """All the agent's words and calls, to tell quickly that it never named something."""
        own = (step for step in self.steps if step.role == "assistant")
        return " ".join(text for step in own for text in (step.text, *(f"{c.name} {c.arguments}" for c in step.calls)))


def opening_of(steps: Iterable[Step]) -> list[Step]:
    """Those before the agent's first reply."""
    return list(takewhile(lambda step: step.role != "assistant", steps))


def task_digest(steps: Iterable[Step]) -> str:
    """Equal for two runs that open with the same words of the user's; empty if there are none."""
    task = squeeze(task_of(opening_of(steps))).casefold()
    return task and digest(task)


def accounts(store: Store) -> Iterator[Account]:
    """One at a time, so that a large store is never in memory. Side calls are left out."""
    return filter(None, map(account_of, sorted(store.runs.glob("*.jsonl"))))


def account_of(file: Path) -> Account | None:
    account, is_fork = Account(), False
    for record in Log(file).read():
        match record:
            case Step():
                account.steps.append(record)
                account.success = None
            case Start(aside=True):
                return None
            case Start():
                account, is_fork = Account(record.id, record.time, record.model), record.parent is not None
            case Note() | Reminder():
                account.tellings.append((len(account.steps), record))
            case Sequel():
                account.verdicts[record.reminder] = record.verdict
            case Finish():
                account.success = record.success
    account.task = "" if is_fork else task_digest(step for step in account.steps if not step.forgotten)
    return account if account.run else None
