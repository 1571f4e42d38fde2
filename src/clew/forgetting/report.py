"""What forgetting takes, and what it leaves."""

from typing import Literal

from msgspec import Struct


class Excerpt(Struct, frozen=True):
    ref: str
    text: str


class Report(Struct, frozen=True):
    ref: str
    kind: Literal["entry", "step", "run", "user", "note"]  # a note stands for the pruned steps that it quotes
    done: bool = False
    steps: tuple[Excerpt, ...] = ()  # that become tombstones, or were pruned and are still quoted
    entries: tuple[Excerpt, ...] = ()  # that are removed
    in_git: tuple[str, ...] = ()  # shared entries that are removed or lose a quote, and whose history git keeps
    unsourced: tuple[str, ...] = ()  # entries that stay, and lose a source with its quote
    unlinked: tuple[str, ...] = ()  # entries that stay, and lose a relation
    derived: tuple[str, ...] = ()  # cuts and notes that are blanked
    batches: tuple[str, ...] = ()  # of the journal, which can then no longer be undone
    proposals: tuple[str, ...] = ()
    calls: int = 0  # records of requests to models, whose texts are blanked
    forks: tuple[str, ...] = ()  # runs that inherit steps of it
    inherited: tuple[str, ...] = ()  # steps of a run that stay, because those forks rest on them
    echoes: tuple[Excerpt, ...] = ()  # where its words still stand, the likeliest first
    more_echoes: int = 0
    workshop: tuple[str, ...] = ()  # paths in the store: trials, prepared stores, candidates and their traces
    lessons: tuple[str, ...] = ()  # that stay, and lose its support or its words
    copies: tuple[str, ...] = ()  # files and skills that were made of the lessons that go or change, and stay
    strays: tuple[str, ...] = ()  # copies of private files that may hold it, and stay
    unreadable: tuple[str, ...] = ()  # files in runs/ that could not be searched, and may quote it
    runs: tuple[str, ...] = ()  # a user's, pruned ones too, of which nothing is kept
    duplicates: tuple[str, ...] = ()  # copies of a whole run's trace, or of a batch, that are deleted
    committed: tuple[str, ...] = ()  # private files in git's history that hold it, and are deleted from the worktrees

    @property
    def is_empty(self) -> bool:
        files = self.runs or self.duplicates or self.committed
        return not (self.steps or self.entries or files or self.batches or self.proposals or self.calls)
