"""Where in the library a note lands."""

from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import PurePosixPath

from clew.curation.importing.finding import NoteFile
from clew.errors import ClewError
from clew.library.draft import Draft, blank_overview
from clew.library.paths import ANY_TOPIC, DEPTHS, OVERVIEW, checked_path, is_markdown, numbered, slug
from clew.library.tree import Place
from clew.library.writing import new_ref
from clew.trace.masking import mask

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
