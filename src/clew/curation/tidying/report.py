"""What a tidying did, and what it leaves to a person."""

from typing import Literal

from msgspec import Struct

Done = Literal["dated", "edited", "restored", "merged", "cited", "promoted", "demoted", "archived"]
Flagged = Literal["contradiction", "duplicate", "stale", "broken", "problem", "decayed"]


class Action(Struct, frozen=True):
    kind: Done
    ref: str
    detail: str


class Flag(Struct, frozen=True):
    kind: Flagged
    refs: tuple[str, ...]
    detail: str

    @property
    def mend(self) -> str:
        return MENDS[self.kind]


class Report(Struct, frozen=True):
    entries: int  # that were looked at
    actions: list[Action]
    flags: list[Flag]
    batch: str | None = None  # for `undo`; None in a dry run, and if there was nothing to do


MENDS: dict[Flagged, str] = {
    "contradiction": "Correct one, or say in each sentence what it is about. A `supersedes` relation also settles it.",
    "duplicate": "Merge or delete the copies. If each has its own subject, say so in its text, or relate them.",
    "stale": "Check the entry, then edit its text or send an `update` with `files`. Take a lost file out of `files`.",
    "broken": "Correct the link, or write the entry that it names.",
    "problem": "Tidy leaves each as it is until then.",
    "decayed": "Others may still use them. `clew tidy --archive-shared` archives them; a use or an edit keeps one.",
}
