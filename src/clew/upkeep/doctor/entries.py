"""Entries, lessons, harnesses and doses, read from their files and not through a cache."""

from collections.abc import Iterator
from pathlib import Path

from clew.errors import ClewError
from clew.library import promoted_harnesses as harness_entry
from clew.library.chat_logs import is_chat_log
from clew.library.document import decode
from clew.library.doses import path_of, read_calibrations
from clew.library.entry import Entry, read_entry
from clew.library.journal import ReviewQueue
from clew.library.lessons import FOLDER, Lesson, read_lesson
from clew.library.refs import is_overview
from clew.library.tree import INSTEAD, UNFOLLOWED, Tree
from clew.store.diagnosis import Diagnosis, fault, ok, relayed, warning
from clew.store.secrets.masking import mask
from clew.store.store import Store


def check(store: Store) -> Iterator[Diagnosis]:
    tree, count, lessons = Tree(store), 0, list[Lesson]()
    links: list[Path] = []
    for place in sorted(place for place, _ in tree.walk(skip=links.append)):
        path, data = tree.path(place), tree.read(place) or b""
        entry = read_entry(place.ref, data, private=place.private)
        count += not is_overview(place.ref)
        if entry.problem:
            yield warning(
                "entry", path, mask(entry.problem), "edit the file; until then it is read as far as it can be"
            )
        if not place.private and is_chat_log(entry.text, path.name):
            mend = "move it to the private entries, or `clew forget` it; what was committed stays in git's history"
            yield warning("chat-log", path, "it looks like a chat log, and it is shared", mend)
        try:
            lessons += _lesson(entry)
            if entry.is_harness:
                harness_entry.read_entry(decode(data))
        except ValueError as error:
            kind = "harness" if entry.is_harness else "lesson"
            yield warning(kind, path, f"this {kind} cannot be used, as {mask(str(error))}", "edit the file")
    yield from (fault("link", link, UNFOLLOWED, INSTEAD) for link in sorted(links))
    among = f" (lessons: {len(lessons):,})" if lessons else ""
    yield ok("entries", f"{count:,}{among}" if count else "none")
    try:
        ReviewQueue(tree).all()
    except ClewError as error:
        yield relayed("warning", "review", "", error)
    yield from _doses(store, [lesson for lesson in lessons if lesson.status == "active"])


def _lesson(entry: Entry) -> list[Lesson]:
    return [read_lesson(entry)] if entry.lesson is not None and entry.ref.startswith(f"{FOLDER}/") else []


def _doses(store: Store, active: list[Lesson]) -> Iterator[Diagnosis]:
    try:
        known = read_calibrations(store)
    except ClewError as error:
        yield relayed("fault", "doses", path_of(store), error)
        return
    for model, last in {one.model: one for one in known}.items():
        if all(one.is_stale(active) for one in known if one.is_for(model)):
            text = f"{last.change(active):.0%} of the lessons have changed since {model} was calibrated on {last.spec}"
            mend = "run `clew calibrate` again; until then that dose is not used"
            yield warning("stale-calibration", path_of(store), text, mend)
