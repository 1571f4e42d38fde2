"""Each run of the store, as far as lessons go: its task, its model, what it was shown, and how it ended."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from clew.ledger.voices import task_of
from clew.trace.history import digest
from clew.trace.log import Log
from clew.trace.records import Finish, Note, Reminder, Sequel, Start
from clew.trace.step import Step
from clew.trace.store import Store
from clew.words import squeeze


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
