"""Entries against the project's files that they cite."""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

from clew.curation.revisions import Revisions, file_time
from clew.curation.tidying.desk import Desk
from clew.curation.tidying.edits import Edit
from clew.library.provenance import cited_files, file_digest


def check_files(desk: Desk, edits: Mapping[str, Edit]) -> None:
    """A person who edits an entry after its file has changed is taken to have looked at that."""
    store = desk.draft.tree.store
    project, digest = store.home.parent, cache(partial(file_digest, store))
    changed_at = cache(partial(_changed_at, project))
    for entry in desk.sound():
        if entry.archived:
            continue
        edited = edits[entry.ref].time if entry.ref in edits and edits[entry.ref].is_sure else ""
        files, stale = {}, []
        for path, was in entry.files.items():
            now = digest(path)
            if now and (was in ("", now) or (edited and edited >= changed_at(path))):
                files[path] = now
            elif now or not (was and edited) or path in entry.text:
                files[path] = was
                stale.append(f"{path} has {'changed' if now else 'gone'}")
        files = files or cited_files(store, (), entry.text)
        if files != entry.files:
            news = [f"{path} as it is now" for path in files if files[path] != entry.files.get(path)]
            news += [f"{path} no longer" for path in entry.files if path not in files]
            desk.stamp(entry.ref, {"files": files or None}, "cited", ", ".join(news))
        if stale:
            desk.flag("stale", "; ".join(stale), entry.ref)


def _changed_at(project: Path, path: str) -> str:
    """A checkout sets a file's time, and a commit comes after the change, so the earlier of them is nearer."""
    own = file_time(project / path)
    return min(own, Revisions(project, [f":(literal){path}"]).dates(path)[1])
