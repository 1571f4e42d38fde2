"""Forgetting in the library: which entries, batches and proposals go, and what the other entries and lessons lose."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from clew.decoding import strings
from clew.library.document import decode
from clew.library.entry import LESSON, Entry, read_entry
from clew.library.journal import BatchRecord, Draft, Journal, Proposal
from clew.library.lessons import Lesson, read_lesson
from clew.library.library import Library
from clew.library.moves import redirect, relocate
from clew.library.operations import person
from clew.library.refs import folder_of, is_overview, numbered, slug, target_of
from clew.store.interfaces import Space
from clew.store.records import FORGOTTEN
from clew.store.refs import run_of
from clew.store.store import Store
from clew.upkeep.forget.loss import Loss, texts_in
from clew.upkeep.lessons.learn import runs_needed
from clew.words import terms

_WORD = re.compile(r"\w+")


def drawing_on(entry: Entry, loss: Loss) -> Lesson | None:
    """Return the entry's lesson, if it was learnt from a run of which something goes."""
    lesson = lesson_of(entry) if loss.steps else None
    runs = {*lesson.runs, *(run_of(source.ref) for source in lesson.sources)} if lesson else set()
    return lesson if runs & set(map(run_of, loss.steps)) else None


def promoted_copies(entries: Iterable[Entry]) -> tuple[str, ...]:
    """Return the files and skills made of these lessons. They lie outside the store, where nothing is erased."""
    return tuple(dict.fromkeys(copy for lesson in filter(None, map(lesson_of, entries)) for copy in lesson.copies))


def is_outdated_copy(copy: Entry, loss: Loss) -> bool:
    """Return whether a trial's copy, which names no runs, is of a lesson that goes or has a word that goes."""
    lesson = lesson_of(copy)
    words = terms(" ".join([lesson.told, lesson.reason, *lesson.topics, *lesson.projects])) if lesson else ()
    return any(entry.ref == copy.ref for entry in loss.entries) or not loss.lone_terms.isdisjoint(words)


def weakened(lesson: Lesson, loss: Loss) -> Lesson:
    """Return a lesson without the runs that go, or one of whose cited steps does."""
    lost = {run_of(source.ref) for source in lesson.sources if loss.is_source(source.ref)}
    lost |= loss.whole_runs.intersection(lesson.runs)
    counted = lost if len(lesson.runs) < lesson.support else lost & set(lesson.runs)  # it names only the latest
    return replace(
        lesson,
        support=max(lesson.support - len(counted), 0),
        runs=tuple(run for run in lesson.runs if run not in lost),
        sources=tuple(source for source in lesson.sources if run_of(source.ref) not in lost),
    )


def rewrite(draft: Draft, entry: Entry, lesson: Lesson, loss: Loss) -> bool:
    """Edit a lesson, and return whether it changed. Advice with a gap is given to no run until a person reads it."""
    left = weakened(lesson, loss)
    left = replace(
        left,
        topics=tuple(topic for topic in left.topics if topic not in loss.lone_terms and _blanked(topic, loss) == topic),
        projects=tuple(project for project in left.projects if _blanked(project, loss) == project),
        **{name: _blanked(getattr(left, name), loss) for name in ("trigger", "advice", "reason", "subject", "because")},
    )
    if left.check and any(_blanked(text, loss) != text for text in strings(msgspec.to_builtins(left.check))):
        left = replace(left, check=None)
    if left.told != lesson.told and left.status != "retired":
        left = replace(left, status="proposed", because="some of its words were forgotten", approved_by="")
    if left.status == "active" and not left.approved_by and left.support < min(lesson.support, runs_needed(left)):
        left = replace(left, status="proposed", because="a run that bore it out was forgotten")
    title = _blanked(entry.title, loss)
    if left == lesson and title == entry.title:
        return False
    fields = {"title": title, "sources": msgspec.to_builtins(list(left.sources)) or None, LESSON: left.field}
    draft.edit(entry.ref, fields, None if left.body == lesson.body else left.body)
    if title != entry.title:  # its file is named for it
        ref = next(ref for ref in numbered(f"{folder_of(entry.ref)}/{slug(title)}.md") if not draft.place(ref))
        relocate(draft, entry, ref)
        redirect(draft, entry, ref)
    return True


def lesson_of(entry: Entry) -> Lesson | None:
    try:
        return read_lesson(entry) if entry.lesson is not None else None
    except ValueError:
        return None


def _blanked(text: str, loss: Loss) -> str:
    return _WORD.sub(lambda word: word[0] if loss.lone_terms.isdisjoint(terms(word[0])) else FORGOTTEN, text)


class Edited(NamedTuple):
    unsourced: tuple[str, ...] = ()
    unlinked: tuple[str, ...] = ()
    lessons: tuple[str, ...] = ()


def drawn_from(entries: Iterable[Entry], loss: Loss) -> list[Entry]:
    """Return the entries that a model wrote from what goes, and from nothing else."""
    return [entry for entry in entries if entry.by_model and _rests_on(entry, loss)]


def draft_loss(draft: Draft, loss: Loss) -> Edited:
    """Put the library's changes in a draft. An entry that has taken a lost one's ref since the plan is spared."""
    listing, lost = draft.listing, {(entry.ref, entry.id) for entry in loss.entries}
    gone = {ref for ref, id in lost if (entry := listing.get(ref)) and entry.id == id}
    dangling = {ref for ref, _ in lost if not listing.get(ref)}

    def is_lost_source(item: object) -> bool:
        ref = item.get("ref") if isinstance(item, dict) else item
        return isinstance(ref, str) and loss.is_source(ref)

    def is_lost_entry(item: object) -> bool:
        return isinstance(item, str) and (target_of(item) in dangling or listing.resolve(target_of(item)) in gone)

    entries = [entry for entry in listing.under() if entry.ref not in gone]
    taught = {entry.ref: (entry, lesson) for entry in entries if (lesson := drawing_on(entry, loss))}
    citing = [entry.ref for entry in entries if any(is_lost_source(source.ref) for source in entry.sources)]
    linking = [entry.ref for entry in entries if lost and any(is_lost_entry(link.ref) for link in entry.relations)]
    edited = Edited(
        tuple(ref for ref in citing if ref not in taught and _remove(draft, ref, ("sources",), is_lost_source)),
        tuple(ref for ref in linking if _remove(draft, ref, ("relations", "related"), is_lost_entry)),
        tuple(ref for ref, (entry, lesson) in taught.items() if rewrite(draft, entry, lesson, loss)),
    )
    for place in filter(None, map(draft.place, sorted(gone))):
        draft.write(place, None)
    return edited


def erase(library: Library, loss: Loss) -> None:
    """Write the library's changes past the journal, which would keep what goes."""
    with library.drafting(person()) as draft:
        draft_loss(draft, loss)
        # Entries go last: after a crash, links still resolve, and the overviews that go with them are found again.
        for change in sorted(draft.changes(), key=lambda one: (one.after is None, not is_overview(one.place.ref))):
            draft.tree.write(change.place, change.after)
        for space in (Space.JOURNAL, Space.REVIEW):
            for key in quoting(library.store, space, loss):
                library.store.documents.put(space, key, None)
        for entry in loss.entries:
            library.usage.forget(entry)


def quoting(store: Store, space: Space, loss: Loss) -> dict[str, str]:
    """Return the key and the id of every worktree's batches or proposals that hold the loss. Each goes whole."""
    found = {}
    for key in sorted(store.documents.keys(space), key=lambda key: (len(key), key)):
        name, data = key.rpartition("/")[2], store.documents.get(space, key) or b""
        text, user = "\n".join(texts_in(data)), ""
        with suppress(msgspec.DecodeError, UnicodeError):
            if space == Space.REVIEW:
                user = msgspec.json.decode(data, type=Proposal).author.user
            else:
                batch = msgspec.json.decode(data, type=BatchRecord)
                files = (f"{replaced.place.ref}\n{decode(replaced.before or b'').text}" for replaced in batch.files)
                text = "\n".join([*batch.reasons, *map(str, batch.results), *files])
        if name != "open.json" and (loss.is_in(text) or (user and user == loss.user)):
            found[key] = name.removesuffix(".json")
    return found


def journaled(store: Store) -> Iterator[Entry]:
    """Yield every version of an entry that a batch of any worktree has replaced."""
    for key in store.documents.keys(Space.JOURNAL):
        with suppress(msgspec.DecodeError, UnicodeError):
            for old in msgspec.json.decode(store.documents.get(Space.JOURNAL, key) or b"", type=BatchRecord).files:
                yield read_entry(old.place.ref, old.before or b"", private=old.place.private)


def earlier_versions(journal: Journal, refs: set[str], ids: set[str]) -> Iterator[Entry]:
    """Yield what the journal has of these entries, newest first, under any name that they had or merged with."""
    refs = set(refs)
    for record in journal.records():
        refs |= {result.was for result in record.results if result.was and result.ref in refs}
        for file in record.files:
            if file.before is not None and (file.place.ref in refs or not is_overview(file.place.ref)):
                entry = read_entry(file.place.ref, file.before, private=file.place.private)
                if entry.ref in refs or entry.id in ids:
                    yield entry


def _rests_on(entry: Entry, loss: Loss) -> bool:
    if (lesson := drawing_on(entry, loss)) and lesson.support:  # it cites only some of the runs that confirm it
        return not weakened(lesson, loss).support
    return bool(entry.sources) and all(loss.is_source(source.ref) for source in entry.sources)


def _remove(draft: Draft, ref: str, names: tuple[str, ...], is_lost: Callable[[object], bool]) -> bool:
    fields = draft.document(ref).fields()[0]
    left = {name: _without(fields[name], is_lost) for name in names if fields.get(name)}
    if changed := {name: value for name, value in left.items() if value != fields[name]}:
        draft.edit(ref, changed)
    return bool(changed)


def _without(value: object, is_lost: Callable[[object], bool]) -> object:
    """Return a field's value without what is lost; None if nothing is left."""
    if is_lost(value):
        return None
    if isinstance(value, list) and value:
        return [left for item in value if (left := _without(item, is_lost)) is not None] or None
    if isinstance(value, dict) and value and "ref" not in value:  # relations, by kind
        return {kind: left for kind, item in value.items() if (left := _without(item, is_lost)) is not None} or None
    return value
