"""Importing notes, as one batch."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from clew.curation.importing.converting import aliases_of, converted, read_note
from clew.curation.importing.finding import NoteFile
from clew.curation.importing.linking import Targets, name_of, relinked
from clew.curation.importing.placing import Places, checked_into
from clew.curation.importing.seal import Seal, content_of, location_of, seal_of, sealed
from clew.curation.revisions import Revisions
from clew.errors import ClewError
from clew.library import links
from clew.library.document import Document
from clew.library.draft import Draft
from clew.library.entry import Entry, version_of
from clew.library.library import Library
from clew.library.operations import Result, Status, on_behalf, person
from clew.library.paths import is_overview, levels, overview_of
from clew.library.tree import Place


class Outcome(NamedTuple):
    source: str
    ref: str
    status: Status  # added, updated, unchanged, failed; or skipped, where the entry could not follow its source
    private: bool
    detail: str = ""


class _Earlier(NamedTuple):
    entry: Entry
    seal: Seal
    is_edited: bool


class _Arrival(NamedTuple):
    note: NoteFile
    document: Document
    seal: Seal
    place: Place
    former: Entry | None = None
    detail: str = ""


def import_notes(
    library: Library, notes: Sequence[NoteFile], into: str | None = None, advance: Callable[[], object] = lambda: None
) -> tuple[list[Outcome], str | None]:
    """What became of each note, and the batch's id if anything was written. `advance` is called twice a note."""
    folders = checked_into(into)
    unique = sorted({note.file: note for note in notes}.values(), key=lambda note: (note.source, note.file))
    with library.drafting(on_behalf(person(), library.scope.user)) as draft:
        job = _Import(draft, Places(draft, unique, folders))
        for note in unique:
            with job.alone(note):
                job.place(note)
            advance()
        job.write(advance)
        written = [one for one in job.outcomes if one.status in ("added", "updated")]
        results = [Result("import", one.ref, one.status, one.detail) for one in written]
        reason = f"import {', '.join(dict.fromkeys(one.source.partition('/')[0] for one in written))}"
        return job.outcomes, library.journal.commit(draft, [reason], results)


class _Import:
    """Every note gets its ref before any is written, since links may point forward."""

    def __init__(self, draft: Draft, places: Places) -> None:
        self.outcomes: list[Outcome] = []
        self._draft, self._places = draft, places
        self._targets = Targets()
        self._arrivals: list[_Arrival] = []
        self._revisions = cache(Revisions)
        self._refs: set[str] = set()
        self._by_location: dict[str, _Earlier] = {}
        self._by_content: dict[tuple[str, str], _Earlier] = {}  # for a folder that has moved, or a teammate's copy
        for entry in draft.listing.under():
            self._refs.add(entry.ref)
            if entry.sources and (earlier := self._earlier(entry)):
                if entry.archived or earlier.seal.location not in self._by_location:  # a merge copies the seal
                    self._by_location[earlier.seal.location] = earlier
                for source in entry.sources:
                    self._by_content[source.ref, earlier.seal.source] = earlier
                    self._targets.add(source.ref, entry.ref)

    @contextmanager
    def alone(self, note: NoteFile) -> Iterator[None]:
        """One bad file does not stop the rest."""
        try:
            yield
        except (ClewError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            self.outcomes.append(Outcome(note.source, "", "failed", note.private, str(reason)))

    def place(self, note: NoteFile) -> None:
        document = read_note(note)
        seal = Seal(location_of(note.file, self._draft.tree.store.home.parent), version_of(document.text.encode()), "")
        earlier = self._by_location.get(seal.location) or self._by_content.get((note.source, seal.source))
        if earlier is None:
            ref, wanted = self._places.take(note)
            detail = "" if ref == wanted else f"{wanted} was taken"
            self._arrivals.append(_Arrival(note, document, seal, Place(ref, note.private), None, detail))
        else:
            ref, private = earlier.entry.ref, earlier.entry.private
            if earlier.seal.source == seal.source:
                self.outcomes.append(Outcome(note.source, ref, "unchanged", private))
            elif earlier.is_edited or (note.private and not private):
                why = "has been edited too" if earlier.is_edited else "is shared, and this import is private"
                self.outcomes.append(Outcome(note.source, ref, "skipped", private, f"its entry {why}"))
            else:
                self._arrivals.append(_Arrival(note, document, seal, Place(ref, private), earlier.entry))
        self._targets.add(note.source, ref, [note.file.stem.replace("_", "-"), *aliases_of(document)])

    def write(self, advance: Callable[[], object]) -> None:
        new = {arrival.place.ref for arrival in self._arrivals} - self._refs
        refs = self._refs | new | {overview_of(folder) for ref in new for folder in levels(ref)}
        names = Counter(map(name_of, refs))

        def resolves(target: str, ref: str) -> bool:
            return target == ref if target in refs else name_of(target) == name_of(ref) and names[name_of(ref)] == 1

        for ref in sorted(new):
            if names[name_of(ref)] > 1 and not is_overview(ref):
                self._pin_links_to(ref.rpartition("/")[2])
        for note, document, seal, place, former, detail in self._arrivals:
            with self.alone(note):
                document = relinked(document, note.source, place.ref, self._targets, resolves)
                document = converted(document, note, place.ref, self._revisions(note.root).dates(note.path), former)
                self._draft.save(place, sealed(document, seal.location, seal.source))
                status: Status = "updated" if former else "added"
                self.outcomes.append(Outcome(note.source, place.ref, status, place.private, detail))
            advance()

    def _pin_links_to(self, name: str) -> None:
        """A namesake is coming, so links that go by the name alone must spell out the entry that they have meant."""
        draft, listing = self._draft, self._draft.listing
        if (meant := listing.resolve(name)) is None:
            return
        privately = all(arrival.place.private for arrival in self._arrivals)
        for entry in filter(None, (listing.get(link.ref) for link in listing.backlinks(meant))):
            loose = {link.ref: meant for link in entry.relations if listing.resolve(link.ref) == meant}
            old = draft.document(entry.ref)
            new, seal = replace(old, text=links.relinked(old.text, entry.ref, entry.ref, loose.get)), seal_of(old)
            if new != old and (entry.private or not privately):
                unedited = seal and seal.entry == content_of(old)
                with suppress(ClewError):  # a file that cannot be changed keeps its link, and tidy flags it
                    draft.save(Place(entry.ref, entry.private), sealed(new, *seal[:2]) if seal and unedited else new)

    def _earlier(self, entry: Entry) -> _Earlier | None:
        document = self._draft.document(entry.ref)
        seal = seal_of(document)
        return seal and _Earlier(entry, seal, content_of(document) != seal.entry)
