"""The library as a folder of plain files, for a model that edits by line and by exact text.

A file is the body of an entry. One that the model alone has written is its to change at will. A change to any other is
an operation like any model's, so what it would lose waits for review.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from clew.errors import ClewError
from clew.library.document import Document
from clew.library.entry import after_update, version_of
from clew.library.journal import Draft
from clew.library.library import Library, has_failed
from clew.library.moves import redirect, relocate
from clew.library.operations import Author, Result
from clew.library.refs import OVERVIEW, checked_path
from clew.library.tree import Place
from clew.store.refs import new_id
from clew.store.secrets.masking import mask
from clew.times import utc_iso
from clew.words import encodable

SEAL = "clew_file"  # a digest of the text as the model left it, which an edit by hand breaks
REASON = "the memory tool"


def ref_of(path: str) -> str:
    """Return a file's ref. `plan.txt`, `plan` and `README.md` gain an ending by which `path_of` tells them apart."""
    name = path.rpartition("/")[2]
    if name.endswith(".md") and name.count(".") == 1 and name.lower() != OVERVIEW.lower():
        return path
    return f"{path}.md" if "." in name else f"{path}..md"


def path_of(ref: str) -> str:
    return ref[:-3].removesuffix(".") if "." in ref[:-3].rpartition("/")[2] else ref


class Files:
    """Paths are from the library's root. A change that fails or waits raises an error that says so."""

    def __init__(self, library: Library, author: Author) -> None:
        self._library, self._author = library, author

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size of each file at any depth of a folder. Overviews are the library's own, and are left out."""
        entries = self._library.listing().under(checked_path(folder))
        return {path: len(entry.text) for entry in entries if ref_of(path := path_of(entry.ref)) == entry.ref}

    def read(self, path: str) -> str | None:
        if not path or not self._library.tree.exists():
            return None
        with self._library.drafting(self._author) as draft:
            if not draft.place(ref := _checked(path)):
                return None
            self._library.note_use([draft.entry(ref)])
            return mask(draft.document(ref).body)

    def edit(self, path: str, change: Callable[[str | None], str]) -> str:
        """Change a file, and return its text as it is kept. `change` gets None if there is no such file."""
        ref = _checked(path)
        with self._library.drafting(self._author) as draft:
            old = draft.document(ref).body if draft.place(ref) else None
            shown = old and mask(old)  # a file of its own may hold what was written before its shape was known
            if shown != old and not _is_own(draft, ref):
                raise ClewError("a person has put a secret in that file, so only a person can edit it")
            text = mask(encodable(re.sub(r"\r+\n", "\n", change(shown))))
            if old is None or _is_own(draft, ref):
                _write(draft, ref, text)
                self._commit(
                    draft,
                    [Result("add", ref, "added") if old is None else Result("update", ref, "updated")],
                )
                return text
            version = draft.entry(ref).version
        self._propose([{"op": "update", "path": ref, "text": text, "version": version}])
        return self.read(path) or ""

    def delete(self, path: str) -> bool:
        """Delete a file or a folder. Return False if there is neither."""
        with self._library.drafting(self._author) as draft:
            refs = self._refs(draft, path)
            if all(_is_own(draft, ref) for ref in refs):
                for ref in refs:
                    draft.write(Place(ref, draft.entry(ref).private), None)
                self._commit(draft, [Result("delete", ref, "deleted") for ref in refs])
                return bool(refs)
        self._propose([{"op": "delete", "path": ref} for ref in refs])
        return True

    def rename(self, old: str, new: str) -> bool:
        """Rename a file or a folder. Return False if there is neither."""
        with self._library.drafting(self._author) as draft:
            if self._refs(draft, new):
                raise ClewError("the destination exists already; choose another name")
            moves = {ref: _checked(new + path_of(ref).removeprefix(old)) for ref in self._refs(draft, old)}
            for ref, to in moves.items():
                _move(draft, ref, to)
            if self._author.private and not all(change.place.private for change in draft.changes()):
                raise ClewError("that file is shared and your memory is private, so only a person can rename it")
            self._commit(draft, [Result("move", to, "moved", f"from {ref}", was=ref) for ref, to in moves.items()])
            return bool(moves)

    def _refs(self, draft: Draft, path: str) -> list[str]:
        return [ref] if draft.place(ref := _checked(path)) else list(map(ref_of, self.sizes(path)))

    def _commit(self, draft: Draft, results: list[Result]) -> None:
        self._library.journal.commit(draft, [REASON], results)

    def _propose(self, operations: list[dict[str, str]]) -> None:
        results = self._library.apply([{**one, "reason": REASON} for one in operations], self._author).results
        if has_failed(results):
            raise ClewError(next(result.detail for result in results if result.status == "failed"))
        if results[0].status == "waiting":
            raise ClewError(f"nothing has changed yet, since others wrote this; {results[0].detail}")


def _checked(path: str) -> str:
    if path.endswith(".") or mask(path) != path:
        raise ClewError("a name cannot end in a dot or hold a secret; choose another")
    return checked_path(ref_of(checked_path(path)))


def _seal(text: str) -> str:
    return version_of(text.strip().encode())


def _is_sealed(document: Document) -> bool:
    return document.fields()[0].get(SEAL) == _seal(document.body)


def _is_own(draft: Draft, ref: str) -> bool:
    entry = draft.entry(ref)
    return entry.by_model and _is_sealed(draft.document(ref)) and (entry.private or not draft.author.private)


def _write(draft: Draft, ref: str, text: str) -> None:
    """Write the text after Clew's front matter byte for byte, even if it opens with front matter of its own."""
    name, now = draft.author.name, utc_iso(draft.now)
    fields: dict[str, object] = {"author": name, "created": now, "id": new_id(), "by_model": True}
    document = Document()
    if place := draft.place(ref):
        document = draft.document(ref)
        if document.body == text:
            return
        fields = {"updated": now, "updated_by": name, "importance": round(after_update(draft.entry(ref), draft.now), 1)}
    document = document.with_fields(fields | {SEAL: _seal(text)})
    front = document.text.removesuffix(document.body).removesuffix("\n")
    draft.save(place or Place(ref, draft.author.private), replace(document, text=f"{front}\n{text}"))


def _move(draft: Draft, ref: str, to: str) -> None:
    """Move a file. Links follow, but not in the model's own files, which it expects to find as it left them."""
    entry = draft.entry(ref)
    if _is_sealed(document := draft.document(ref)):
        draft.save(Place(to, entry.private), document)
        draft.write(Place(ref, entry.private), None)
    else:
        relocate(draft, entry, to)
    redirect(draft, entry, to, spares=_is_sealed)
