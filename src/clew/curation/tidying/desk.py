"""The entries as a tidying has left them so far, and its notes of what it did."""

from collections.abc import Mapping

from clew.curation.tidying.report import Action, Done, Flag, Flagged
from clew.errors import ClewError
from clew.library.draft import Draft
from clew.library.entry import Entry
from clew.library.links import MERGED_INTO
from clew.library.paths import is_overview
from clew.trace.masking import mask


class Desk:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        # A harness is kept as it was tried, and `clew learn` keeps the lessons up.
        self.entries = {one.ref: one for one in draft.listing.under() if not one.is_harness and one.lesson is None}
        self.actions: list[Action] = []
        self.flags: list[Flag] = []

    def sound(self) -> list[Entry]:
        """Those that may be changed. An overview has no lifecycle."""
        return [entry for entry in self.entries.values() if not (entry.problem or is_overview(entry.ref))]

    def stamp(self, ref: str, fields: Mapping[str, object], kind: Done | None = None, detail: str = "") -> None:
        try:
            self.draft.edit(ref, fields)
        except ClewError as error:
            self.flag("problem", str(error), ref)
            return
        self.reread(ref)
        if kind:
            self.actions.append(Action(kind, ref, detail))

    def reread(self, ref: str) -> None:
        self.entries[ref] = self.draft.entry(ref)

    def flag(self, kind: Flagged, detail: str, *refs: str) -> None:
        self.flags.append(Flag(kind, refs, mask(detail)))


def is_merged(entry: Entry) -> bool:
    return any(relation.kind == MERGED_INTO for relation in entry.relations)
