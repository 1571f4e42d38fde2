"""A batch in the making: the tree as it would be, with nothing written yet."""

from collections.abc import Mapping
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from clew.errors import ClewError
from clew.library.document import Document, decode
from clew.library.entry import SIZE_LIMIT, Entry, read_entry
from clew.library.listing import Listing
from clew.library.operations import Author
from clew.library.refs import folder_of, is_overview, levels, overview_of
from clew.library.tree import Place, Tree, blank_overview, showing
from clew.store.users import Scope


class EntryChange(NamedTuple):
    place: Place
    before: bytes | None
    after: bytes | None


class Draft:
    def __init__(self, tree: Tree, listing: Listing, author: Author, now: datetime, scope: Scope) -> None:
        self.tree, self.listing, self.author, self.now = tree, listing.within(scope), author, now
        self.scope = scope
        self.doubts: list[str] = []  # why a person should see it first
        self._before: dict[Place, bytes | None] = {}
        self._after: dict[Place, bytes | None] = {}
        self._folders: set[str] = set()
        self._base: Draft | Tree = tree

    def branch(self) -> "Draft":
        """Return a draft over this one, on which to try a change that may be dropped."""
        trial = Draft(self.tree, self.listing, self.author, self.now, self.scope)
        trial._base = self
        return trial

    def place(self, ref: str) -> Place | None:
        return showing(ref, self.read(Place(ref, False)), self.read(Place(ref, True)))

    def read(self, place: Place) -> bytes | None:
        return self._after[place] if place in self._after else self._on_disk(place)

    def entry(self, ref: str) -> Entry:
        place, data = self._found(ref)
        return read_entry(ref, data, private=place.private)

    def document(self, ref: str) -> Document:
        return decode(self._found(ref)[1])

    def edit(self, ref: str, fields: Mapping[str, object], body: str | None = None) -> None:
        """Set an entry's fields, and perhaps its text. The rest of its file stays as it is."""
        document = self.document(ref)
        if document.obstacle:  # the edit itself might hide it
            raise ClewError(f"{ref} cannot be changed safely: {document.obstacle}")
        self.save(self._found(ref)[0], (document if body is None else document.with_body(body)).with_fields(fields))

    def save(self, place: Place, document: Document) -> None:
        if document.lossy:
            raise ClewError(f"{place.ref} cannot be changed safely: {document.obstacle}")
        if len(data := document.encode()) > SIZE_LIMIT:
            raise ClewError(f"{place.ref} would be over {SIZE_LIMIT:,} bytes; split it into several entries")
        self.write(place, data)

    def write(self, place: Place, data: bytes | None) -> None:
        if not self.scope.sees_entry(place.ref, private=place.private):
            raise ClewError(f"{place.ref} is not a place for this user's entries; use another path")
        if len(self._on_disk(place) or b"") > SIZE_LIMIT:
            raise ClewError(f"{place.ref} is over {SIZE_LIMIT:,} bytes, too large to change safely; split it by hand")
        self._after[place] = data
        if data is not None:
            self._folders.update(levels(place.ref))

    def has_folder(self, folder: str) -> bool:
        places = (Place(folder, own) for own in (False, True) if self.scope.sees_entry(f"{folder}/", private=own))
        return folder in self._folders or any(map(self.tree.has_folder, places))

    @property
    def written(self) -> list[str]:
        return [place.ref for place, data in self._after.items() if data is not None]

    def changes(self) -> list[EntryChange]:
        """Return what differs from the disk, with an overview for each new level and none for an emptied one."""
        made = [place for place, data in self._after.items() if data is not None and self._before[place] is None]
        gone = [place for place, data in self._after.items() if data is None]
        for overview in _overviews(made):
            # Another branch may well have the same overview, and an untracked one would stop its checkout.
            is_wanted = overview.private or self.tree.store.repository is None
            if is_wanted and overview not in self._after and self.read(overview) is None:
                self.write(overview, blank_overview(overview.ref))
        for overview in _overviews(gone):
            if self.read(overview) == blank_overview(overview.ref) and self._is_alone(overview):
                self.write(overview, None)
        changes = (EntryChange(place, self._before[place], data) for place, data in self._after.items())
        return [change for change in changes if change.before != change.after]

    def _is_alone(self, overview: Place) -> bool:
        folder = folder_of(overview.ref)
        on_disk = self.tree.under(Place(folder, overview.private))
        drafted = (place for place in self._after if place.private == overview.private and folder in levels(place.ref))
        return all(place == overview or self._after.get(place, b"") is None for place in chain(on_disk, drafted))

    def _on_disk(self, place: Place) -> bytes | None:
        if place not in self._before:
            is_seen = self.scope.sees_entry(place.ref, private=place.private)
            self._before[place] = self._base.read(place) if is_seen else None
        return self._before[place]

    def _found(self, ref: str) -> tuple[Place, bytes]:
        place = self.place(ref)
        if place is None:
            near = self.listing.resolve(ref)
            raise ClewError(f"there is no entry {ref}" + (f"; did you mean {near}?" if near and near != ref else ""))
        return place, self.read(place) or b""


def _overviews(places: list[Place]) -> list[Place]:
    """Return those of every level above these entries, the deepest first."""
    entries = (place for place in places if not is_overview(place.ref))
    found = {Place(overview_of(folder), place.private) for place in entries for folder in levels(place.ref)}
    return sorted(found, key=lambda place: (-place.ref.count("/"), place))
