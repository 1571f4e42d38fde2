"""Importing Markdown notes into the library, as one batch."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from clew.errors import ClewError
from clew.library import refs as links
from clew.library.document import Document, decode
from clew.library.draft import Draft, blank_overview
from clew.library.edits import new_ref
from clew.library.entry import SIZE_LIMIT, Entry, Superseded, read_entry, version_of
from clew.library.facts import difference
from clew.library.library import Library
from clew.library.operations import OperationStatus, Result, on_behalf, person
from clew.library.refs import (
    ANY_TOPIC,
    DEPTHS,
    OVERVIEW,
    checked_path,
    is_markdown,
    is_overview,
    levels,
    numbered,
    overview_of,
    slug,
)
from clew.library.tree import Place
from clew.store.secrets.masking import mask
from clew.upkeep.file_history import FileHistory
from clew.upkeep.note_files import NoteFile, Targets, name_of, relinked

FIELD = "clew_import"
# What tidy and a move write is no edit.
_UPKEEP = {FIELD, "id", "maturity", "importance", "archived", "files", "sources", "created", "updated"}


class Seal(NamedTuple):
    """Three digests."""

    location: str  # of the source on its machine, which tells two of one name apart without saying where they are
    source: str
    entry: str  # as the import left it


def seal_of(document: Document) -> Seal | None:
    words = str(document.fields()[0].get(FIELD)).split()
    return Seal(*words) if len(words) == len(Seal._fields) else None


def sealed(document: Document, location: str, source: str) -> Document:
    return document.with_fields({FIELD: " ".join(Seal(location, source, content_of(document)))})


def content_of(document: Document) -> str:
    fields = {name: value for name, value in document.fields()[0].items() if name not in _UPKEEP}
    return version_of(msgspec.json.encode([fields, document.body.strip()]))


def location_of(file: Path, project: Path) -> str:
    """The same in every clone, for a file of the project."""
    return version_of(os.fsencode((file.relative_to(project) if file.is_relative_to(project) else file).as_posix()))


def read_note(note: NoteFile) -> Document:
    if not note.file.is_file():
        raise ClewError("it is not a file" if note.file.exists() else "there is no such file")
    with note.file.open("rb") as file:
        data = file.read(SIZE_LIMIT + 1)
    if len(data) > SIZE_LIMIT:
        raise ClewError(f"it is over {SIZE_LIMIT:,} bytes; split it")
    document = decode(data)
    if "\0" in document.text or document.lossy:
        raise ClewError("it is not Unicode text; save it as UTF-8")
    if document.encoding != "utf-8":  # git takes UTF-16 for binary, and shows no diff
        document = Document(document.text, document.newline)
    return replace(document, text=mask(document.text))


def aliases_of(document: Document) -> list[str]:
    fields = document.fields()[0]
    return [
        alias for name in ("name", "title", "aliases") for alias in _listed(fields.get(name)) if isinstance(alias, str)
    ]


def converted(document: Document, note: NoteFile, ref: str, dates: tuple[str, str], former: Entry | None) -> Document:
    """`dates` are when the file was made and last changed. `former` is the entry that an earlier import made of it."""
    own, entry = document.fields()[0], read_entry(ref, document.encode(), private=note.private)
    added: dict[str, object] = {}
    untitled = not (own.keys() & {"title", "name"} or entry.text.lstrip().startswith("# ") or is_overview(ref))
    if untitled and entry.title.lower() != " ".join(note.file.stem.lower().replace("_", "-").split("-")):
        added["title"] = note.source.rpartition("/")[2].rpartition(".")[0]  # its new name has lost something
    if not entry.created:
        added |= {"created": (former and former.created) or dates[0] or None, "updated": dates[1] or None}
    elif former and entry.updated <= former.updated:
        added["updated"] = max(dates[1], former.updated) or None
    if former:
        added |= _history(former, entry, str(added.get("updated") or entry.updated))
    known = {note.source, *(source.ref for source in entry.sources)}
    gathered = [msgspec.to_builtins(one) for one in (former.sources if former else ()) if one.ref not in known]
    sources = [*_listed(own.get("sources")), note.source, *gathered]
    return document.with_fields(
        {name: value for name, value in added.items() if name not in own} | {"sources": sources}
    )


def _history(former: Entry, entry: Entry, time: str) -> dict[str, object]:
    """What the entry has gathered in the library, and the facts that the new text changes or no longer states."""
    changed, dropped = difference(former.text, entry.text)
    gone = [(old.text, new.text) for old, new in changed] + [(old.text, "") for old in dropped]
    superseded = [*former.superseded, *(Superseded(old, former.updated, time, new) for old, new in gone)]
    return {
        "id": None if former.id == former.ref else former.id,
        "maturity": None if former.maturity == "draft" else former.maturity,
        "files": list(former.files) or None,  # tidy records their digests anew
        "superseded": msgspec.to_builtins(superseded) or None,
    }


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value] if value else []


SHALLOWEST, DEEPEST = DEPTHS


def checked_into(into: str | None) -> list[str]:
    folders = [] if into is None else checked_path(into).split("/")
    if not all(folders) or len(folders) > DEEPEST or is_markdown(into or ""):
        raise ClewError(f"{into!r} is not a place for notes; write DOMAIN or DOMAIN/TOPIC")
    return folders


class Places:
    """Gives out refs, each once."""

    def __init__(self, draft: Draft, notes: Collection[NoteFile], into: list[str]) -> None:
        self._draft, self._into = draft, into
        self._given: set[str] = set()
        self._untried: dict[tuple[str, bool], Iterator[str]] = {}
        deep = (note for note in notes if note.path.count("/") >= SHALLOWEST and not note.is_overview)
        self._domains = {(note.root, note.path.partition("/")[0]) for note in deep}

    def take(self, note: NoteFile) -> tuple[str, str]:
        """A free ref, and the one that the note would have had if that were free."""
        folders = self._folders(note)
        padded = [*folders, ANY_TOPIC][: max(len(folders), SHALLOWEST)]
        wanted = entry = new_ref(self._draft, "/".join([*padded, f"{slug(PurePosixPath(mask(note.path)).stem)}.md"]))
        if note.is_overview:
            wanted = new_ref(self._draft, "/".join([*folders, OVERVIEW]))
        others = self._untried.setdefault((entry, note.private), numbered(entry))
        ref = next(ref for ref in chain([wanted], others) if self._is_free(ref, note.private))
        self._given.add(ref)
        return ref, wanted

    def _folders(self, note: NoteFile) -> list[str]:
        folders = mask(note.path).split("/")[:-1]
        heads_a_domain = note.is_overview and folders and (note.root, folders[0]) in self._domains
        if self._into or not (len(folders) >= SHALLOWEST or heads_a_domain or (folders and note.kind == "byterover")):
            folders = [*(self._into or [mask(note.root.name) or "notes"]), *folders]
        if len(folders) > DEEPEST:
            folders[DEEPEST - 1 :] = [slug(" ".join(folders[DEEPEST - 1 :]))]
        return [name if name in self._into else slug(name) for name in folders]

    def _is_free(self, ref: str, private: bool) -> bool:
        """A blank overview gives way, unless it is a shared one, which would hide a private one."""
        shared, own = (self._draft.read(Place(ref, hidden)) for hidden in (False, True))
        blank = blank_overview(ref) if ref.endswith(OVERVIEW) else None
        return ref not in self._given and own in (None, blank) and shared in (None, None if private else blank)


class ImportedNote(NamedTuple):
    source: str
    ref: str
    status: (
        OperationStatus  # added, updated, unchanged, failed; or skipped, where the entry could not follow its source
    )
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
) -> tuple[list[ImportedNote], str | None]:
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
        self.outcomes: list[ImportedNote] = []
        self._draft, self._places = draft, places
        self._targets = Targets()
        self._arrivals: list[_Arrival] = []
        self._revisions = cache(FileHistory)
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
            self.outcomes.append(ImportedNote(note.source, "", "failed", note.private, str(reason)))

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
                self.outcomes.append(ImportedNote(note.source, ref, "unchanged", private))
            elif earlier.is_edited or (note.private and not private):
                why = "has been edited too" if earlier.is_edited else "is shared, and this import is private"
                self.outcomes.append(ImportedNote(note.source, ref, "skipped", private, f"its entry {why}"))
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
                status: OperationStatus = "updated" if former else "added"
                self.outcomes.append(ImportedNote(note.source, place.ref, status, place.private, detail))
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
