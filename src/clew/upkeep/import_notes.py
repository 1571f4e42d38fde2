"""Importing Markdown notes into the library, as one batch."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec
from msgspec import Struct

from clew.decoding import as_list
from clew.errors import ClewError
from clew.ledger.chats import is_chat_log
from clew.library import refs
from clew.library.document import Document, decode
from clew.library.edits import new_ref
from clew.library.entry import SIZE_LIMIT, Entry, Superseded, read_entry, version_of
from clew.library.facts import difference
from clew.library.journal import Draft
from clew.library.library import Library
from clew.library.operations import OperationStatus, Result, on_behalf, person
from clew.library.refs import is_overview, slug
from clew.library.tree import Place, blank_overview
from clew.store.secrets.masking import mask
from clew.upkeep.file_history import FileHistory
from clew.upkeep.note_files import LinkTargets, NoteFile, link_name

SEAL = "clew_import"
SHALLOWEST, DEEPEST = refs.DEPTHS
# What tidy and a move write is no edit.
_UPKEEP = {SEAL, "id", "maturity", "importance", "archived", "files", "sources", "created", "updated"}


class ImportedNote(Struct, frozen=True):
    source: str
    ref: str
    status: OperationStatus  # added, updated, unchanged, failed; or skipped, if the entry could not follow its source
    private: bool
    detail: str = ""


class _Seal(NamedTuple):
    """The digests by which a later import knows an entry's source, and whether either has changed."""

    location: str  # of the source on its machine, which tells two of one name apart without saying where they are
    source: str
    entry: str = ""  # as the import left it


def checked_into(into: str | None) -> list[str]:
    folders = [] if into is None else refs.checked_path(into).split("/")
    if not all(folders) or len(folders) > DEEPEST or refs.is_markdown(into or ""):
        raise ClewError(f"{into!r} is not a place for notes; write DOMAIN or DOMAIN/TOPIC")
    return folders


def import_notes(
    library: Library, notes: Sequence[NoteFile], into: list[str], progress: Callable[[str, int, int], object]
) -> tuple[list[ImportedNote], str | None]:
    """Return what became of each note, and the batch's id if anything was written."""
    unique = sorted({note.file: note for note in notes}.values(), key=lambda note: (note.source, note.file))
    with library.drafting(on_behalf(person(), library.scope.user)) as draft:
        job = _NotesImport(draft, unique, into)
        for done, note in enumerate(unique):
            progress("Reading notes", done, len(unique))
            job.place(note)
        job.write(progress)
        written = [one for one in job.outcomes if one.status in ("added", "updated")]
        results = [Result("import", one.ref, one.status, one.detail) for one in written]
        reason = f"import {', '.join(dict.fromkeys(one.source.partition('/')[0] for one in written))}"
        return job.outcomes, library.journal.commit(draft, [reason], results)


class _NotesImport:
    """Every note gets its ref before any is written, since links may point forward."""

    def __init__(self, draft: Draft, notes: Sequence[NoteFile], into: list[str]) -> None:
        self.outcomes: list[ImportedNote] = []
        self._draft, self._into, self._targets = draft, into, LinkTargets()
        self._arrivals: list[tuple[NoteFile, Document, _Seal, Entry | None, ImportedNote]] = []
        deep = (note for note in notes if note.path.count("/") >= SHALLOWEST and not note.is_overview)
        self._domains = {(note.root, note.path.partition("/")[0]) for note in deep}
        self._given: set[str] = set()
        self._untried: dict[tuple[str, bool], Iterator[str]] = {}
        self._by_location: dict[str, Entry] = {}
        self._by_content: dict[tuple[str, str], Entry] = {}  # for a folder that has moved, or a teammate's copy
        for entry in draft.listing.under():
            if entry.sources and (seal := _seal_of(draft.document(entry.ref))):
                if entry.archived or seal.location not in self._by_location:  # a merge copies the seal
                    self._by_location[seal.location] = entry
                for source in entry.sources:
                    self._by_content[source.ref, seal.source] = entry
                    self._targets.add(source.ref, entry.ref)

    def place(self, note: NoteFile) -> None:
        """Read a note, and decide which entry it becomes."""
        with self._alone(note):
            document, project = _read(note), self._draft.tree.store.home.parent
            note = replace(note, private=note.private or is_chat_log(document.text, note.file.name))
            # A file of the project has the same location in every clone.
            location = note.file.relative_to(project) if note.file.is_relative_to(project) else note.file
            seal = _Seal(version_of(os.fsencode(location.as_posix())), version_of(document.text.encode()))
            former = self._by_location.get(seal.location) or self._by_content.get((note.source, seal.source))
            outcome = self._again(note, seal, former) if former else self._new(note)
            if outcome.status in ("added", "updated"):
                self._arrivals.append((note, document, seal, former, outcome))
            else:
                self.outcomes.append(outcome)
            fields = document.fields()[0]
            aliases = (one for name in ("name", "title", "aliases") for one in as_list(fields.get(name) or []))
            names = [note.file.stem.replace("_", "-"), *(one for one in aliases if isinstance(one, str))]
            self._targets.add(note.source, outcome.ref, names)

    def write(self, progress: Callable[[str, int, int], object]) -> None:
        old = {entry.ref for entry in self._draft.listing.under()}
        new = self._given - old
        every = old | new | {refs.overview_of(folder) for ref in new for folder in refs.levels(ref)}
        names, history = Counter(map(link_name, every)), cache(FileHistory)

        def resolves(target: str, ref: str) -> bool:
            name = link_name(ref)
            return target == ref if target in every else link_name(target) == name and names[name] == 1

        for ref in sorted(new):
            if names[link_name(ref)] > 1 and not is_overview(ref):
                self._pin_links_to(ref.rpartition("/")[2])
        for done, (note, document, seal, former, outcome) in enumerate(self._arrivals):
            progress("Importing notes", done, len(self._arrivals))
            with self._alone(note):
                document = self._targets.relinked(document, note.source, outcome.ref, resolves)
                document = _as_entry(document, note, outcome.ref, history(note.root).dates(note.path), former)
                self._draft.save(Place(outcome.ref, outcome.private), _sealed(document, seal))
                self.outcomes.append(outcome)

    @contextmanager
    def _alone(self, note: NoteFile) -> Iterator[None]:
        """Keep one bad file from stopping the rest."""
        try:
            yield
        except (ClewError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            self.outcomes.append(ImportedNote(note.source, "", "failed", note.private, str(reason)))

    def _again(self, note: NoteFile, seal: _Seal, former: Entry) -> ImportedNote:
        document, ref, private = self._draft.document(former.ref), former.ref, former.private
        if (old := _seal_of(document)) and old.source == seal.source:
            return ImportedNote(note.source, ref, "unchanged", private)
        if old and old.entry != _content_of(document):
            return ImportedNote(note.source, ref, "skipped", private, "its entry has been edited too")
        if note.private and not private:
            return ImportedNote(note.source, ref, "skipped", private, "its entry is shared, and this import is private")
        return ImportedNote(note.source, ref, "updated", private)

    def _new(self, note: NoteFile) -> ImportedNote:
        folders = self._folders(note)
        padded = [*folders, refs.ANY_TOPIC][: max(len(folders), SHALLOWEST)]
        entry = new_ref(self._draft, "/".join([*padded, f"{slug(PurePosixPath(mask(note.path)).stem)}.md"]))
        wanted = new_ref(self._draft, "/".join([*folders, refs.OVERVIEW])) if note.is_overview else entry
        others = self._untried.setdefault((entry, note.private), refs.numbered(entry))
        ref = next(ref for ref in chain([wanted], others) if self._is_free(ref, note.private))
        self._given.add(ref)
        return ImportedNote(note.source, ref, "added", note.private, "" if ref == wanted else f"{wanted} was taken")

    def _folders(self, note: NoteFile) -> list[str]:
        folders = mask(note.path).split("/")[:-1]
        heads_a_domain = note.is_overview and folders and (note.root, folders[0]) in self._domains
        if self._into or not (len(folders) >= SHALLOWEST or heads_a_domain or (folders and note.kind == "byterover")):
            folders = [*(self._into or [mask(note.root.name) or "notes"]), *folders]
        if len(folders) > DEEPEST:
            folders[DEEPEST - 1 :] = [slug(" ".join(folders[DEEPEST - 1 :]))]
        return [name if name in self._into else slug(name) for name in folders]

    def _is_free(self, ref: str, private: bool) -> bool:
        # A blank overview gives way, unless it is a shared one, which would hide a private one.
        shared, own = (self._draft.read(Place(ref, hidden)) for hidden in (False, True))
        blank = blank_overview(ref) if is_overview(ref) else None
        return ref not in self._given and own in (None, blank) and shared in (None, None if private else blank)

    def _pin_links_to(self, name: str) -> None:
        """Spell out the links that go by a name alone, since another entry of that name is coming."""
        draft, listing = self._draft, self._draft.listing
        if (meant := listing.resolve(name)) is None:
            return
        privately = all(outcome.private for *_, outcome in self._arrivals)
        for entry in filter(None, (listing.get(link.ref) for link in listing.backlinks(meant))):
            loose = {link.ref: meant for link in entry.relations if listing.resolve(link.ref) == meant}
            old = draft.document(entry.ref)
            new = replace(old, text=refs.relinked(old.text, entry.ref, entry.ref, loose.get))
            if new != old and (entry.private or not privately):
                if (seal := _seal_of(old)) and seal.entry == _content_of(old):
                    new = _sealed(new, seal)
                with suppress(ClewError):  # a file that cannot be changed keeps its link, and tidy flags it
                    draft.save(Place(entry.ref, entry.private), new)


def _read(note: NoteFile) -> Document:
    if not note.file.is_file():
        raise ClewError("it is not a file" if note.file.exists() else "there is no such file")
    if note.file.stat().st_size > SIZE_LIMIT:
        raise ClewError(f"it is over {SIZE_LIMIT:,} bytes; split it")
    document = decode(note.file.read_bytes())
    if "\0" in document.text or document.lossy:
        raise ClewError("it is not Unicode text; save it as UTF-8")
    if document.encoding != "utf-8":  # git takes UTF-16 for binary, and shows no diff
        document = Document(document.text, document.newline)
    return replace(document, text=mask(document.text))


def _as_entry(document: Document, note: NoteFile, ref: str, dates: tuple[str, str], former: Entry | None) -> Document:
    """Add where and when a note is from, and what the entry that an earlier import made of it has gathered."""
    own, entry = document.fields()[0], read_entry(ref, document.encode(), private=note.private)
    (created, updated), added = dates, dict[str, object]()
    untitled = not (own.keys() & {"title", "name"} or entry.text.lstrip().startswith("# ") or is_overview(ref))
    if untitled and entry.title.lower() != " ".join(note.file.stem.lower().replace("_", "-").split("-")):
        added["title"] = PurePosixPath(note.source).stem  # its new name has lost something
    if not entry.created:
        added |= {"created": (former and former.created) or created or None, "updated": updated or None}
    elif former and entry.updated <= former.updated:
        added["updated"] = max(updated, former.updated) or None
    sources = [*as_list(own.get("sources") or []), note.source]
    if former:
        known, time = {note.source, *(one.ref for one in entry.sources)}, str(added.get("updated") or entry.updated)
        sources += [msgspec.to_builtins(one) for one in former.sources if one.ref not in known]
        changed, dropped = difference(former.text, entry.text)
        gone = [(old.text, new.text) for old, new in changed] + [(old.text, "") for old in dropped]
        superseded = [*former.superseded, *(Superseded(old, former.updated, time, new) for old, new in gone)]
        added |= {
            "id": None if former.id == former.ref else former.id,
            "maturity": None if former.maturity == "draft" else former.maturity,
            "files": list(former.files) or None,  # tidy records their digests again
            "superseded": msgspec.to_builtins(superseded) or None,
        }
    return document.with_fields({name: added[name] for name in added if name not in own} | {"sources": sources})


def _seal_of(document: Document) -> _Seal | None:
    words = str(document.fields()[0].get(SEAL)).split()
    return _Seal(*words) if len(words) == len(_Seal._fields) else None


def _sealed(document: Document, seal: _Seal) -> Document:
    return document.with_fields({SEAL: " ".join(seal._replace(entry=_content_of(document)))})


def _content_of(document: Document) -> str:
    fields = {name: value for name, value in document.fields()[0].items() if name not in _UPKEEP}
    return version_of(msgspec.json.encode([fields, document.body.strip()]))
