"""A note's file as an entry: its own text and fields, with secrets masked, and where and when it is from."""

from dataclasses import replace

import msgspec

from clew.curation.importing.finding import NoteFile
from clew.errors import ClewError
from clew.library.differences import difference
from clew.library.document import Document, decode
from clew.library.entry import SIZE_LIMIT, Entry, Superseded, read_entry
from clew.library.paths import is_overview
from clew.trace.masking import mask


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
