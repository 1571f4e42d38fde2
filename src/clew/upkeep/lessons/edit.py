"""Writing lessons to the library, and a person's decisions on them: add, approve, retire and share."""

import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from clew.errors import ClewError
from clew.ledger.speakers import evidence
from clew.library.display import browse
from clew.library.document import Document
from clew.library.draft import Draft
from clew.library.edits import TITLE_LENGTH, new_ref
from clew.library.entry import LESSON, Entry
from clew.library.lessons import FOLDER, Lesson, LessonKind, as_trigger, lessons_in, read_lesson
from clew.library.library import Library
from clew.library.operations import Author, Batch, Result
from clew.library.refs import checked_path, checked_ref, numbered, slug
from clew.library.tree import Place, blank_overview
from clew.store.refs import new_id
from clew.store.secrets.masking import mask, mask_json
from clew.store.users import OWNERS
from clew.times import utc_iso
from clew.words import clip, encodable, squeeze

LEARNER = Author("clew learn", is_model=True, private=True)
# How a trigger opens, and how its file's name does.
_FRAMES = {"you are about to ": "before you ", "you have ": "after you have ", "the task involves ": "", "you ": ""}
_FRAME = re.compile(f"^(?:{'|'.join(_FRAMES)})(?!would )")


def save(draft: Draft, lesson: Lesson) -> Result:
    """A new lesson starts private. Of one that is kept already, only what has changed is written."""
    fields = mask_json({"sources": msgspec.to_builtins(list(lesson.sources)) or None, LESSON: lesson.field})
    if not lesson.ref:
        return _add(draft, lesson, fields)
    old = read_lesson(draft.entry(lesson.ref))
    if old == lesson:
        return Result("update", lesson.ref, "unchanged")
    if old.body == lesson.body:
        draft.edit(lesson.ref, fields)
    else:
        draft.edit(
            lesson.ref, {"updated": utc_iso(draft.now), "updated_by": draft.author.name, **fields}, mask(lesson.body)
        )
    change = "; ".join([lesson.status, *warnings(lesson)]) if lesson.status != old.status else ""
    return Result("update", lesson.ref, "updated", change)


def warnings(lesson: Lesson) -> list[str]:
    """What follows for its promotions, now that it is not active."""
    check = "its check is off" if lesson.check and lesson.status != "active" else ""
    return [warning for warning in (check, left_behind(lesson)) if warning]


def left_behind(lesson: Lesson) -> str:
    """Empty, unless it is withdrawn and agents can still read it elsewhere."""
    if lesson.status == "active" or not lesson.copies:
        return ""
    return f"agents still read it in {', '.join(lesson.copies)}, until `clew promote {lesson.ref} --remove`"


def _add(draft: Draft, lesson: Lesson, fields: dict[str, object]) -> Result:
    title = clip(squeeze(mask(lesson.told)), TITLE_LENGTH)
    name = slug(_FRAME.sub(lambda frame: _FRAMES[frame[0]], mask(lesson.trigger)) or title)
    ref = next(ref for ref in numbered(new_ref(draft, f"{FOLDER}/{lesson.kind}/{name}.md")) if not draft.place(ref))
    made = {"title": title, "author": draft.author.name, "by_model": draft.author.is_model or None}
    made |= {"created": utc_iso(draft.now), "id": new_id()}
    draft.save(Place(ref, private=True), Document().with_body(mask(lesson.body)).with_fields(made | fields))
    return Result("add", ref, "added", lesson.status)


LONGEST = 2000  # characters of a lesson that a person adds; every run may be given it


def approve(library: Library, ref: str, author: Author, *, version: str | None = None, why: str = "") -> Batch:
    """Make it active, and retire those that it contradicts. `version` is the one that the person saw."""
    ref = find(library, ref).ref
    with library.drafting(author) as draft:
        lesson = _as_seen(draft, ref, version)
        rivals = rivals_of(lesson, list(lessons_in(draft.listing)))
        approved = replace(
            lesson,
            status="active",
            because=_because("approved", author, why),
            approved_by=author.name,
            contradicts=(),
            restored=utc_iso(draft.now) if lesson.status == "retired" else lesson.restored,
        )
        results = [save(draft, approved)]
        if draft.entry(ref).archived:  # which would keep it retired
            draft.edit(ref, {"archived": None})
        for rival in rivals:
            loser = replace(rival, contradicts=tuple(dict.fromkeys([*rival.contradicts, ref])))
            results.append(_retire(draft, loser, f"{author.name} approved a lesson that says otherwise"))
        return Batch(results, library.journal.commit(draft, ["approved a lesson"], results))


def retire(library: Library, ref: str, author: Author, *, version: str | None = None, why: str = "") -> Batch:
    """Its entry stays, so that it is not learnt again."""
    ref = find(library, ref).ref
    with library.drafting(author) as draft:
        results = [_retire(draft, _as_seen(draft, ref, version), _because("retired", author, why))]
        return Batch(results, library.journal.commit(draft, ["retired a lesson"], results))


def add(library: Library, author: Author, kind: LessonKind, trigger: str, advice: str, reason: str) -> Batch:
    """A person's own lesson, which is active at once."""
    trigger, advice, reason = (_typed(text) for text in (trigger, advice, reason))
    if not advice:
        raise ClewError("the advice is empty; say what an agent should do")
    if len(trigger + advice + reason) > LONGEST:
        raise ClewError(f"a lesson may have {LONGEST:,} characters; shorten it, or file it with `clew remember`")
    lesson = Lesson(
        kind=kind,
        status="active",
        because=f"written by {author.name}",
        approved_by=author.name,
        trigger=as_trigger(trigger),
        advice=advice,
        reason=reason,
    )
    with library.drafting(author) as draft:
        if same := next((old for old in lessons_in(draft.listing) if old.wording == lesson.wording), None):
            return Batch([Result("add", same.ref, "unchanged", f"it is there already, and is {same.status}")])
        results = [save(draft, lesson)]
        return Batch(results, library.journal.commit(draft, ["wrote a lesson"], results))


def find(library: Library, ref: str) -> Lesson:
    """By its ref, its file's name, or a start of that name which no other lesson has."""
    wanted = checked_ref(ref)
    entries = library.read(lambda listing: list(listing.under(FOLDER))) if library.tree.exists() else []
    entries = [entry for entry in entries if entry.lesson is not None]
    found = (
        [entry for entry in entries if entry.ref == wanted]
        or [entry for entry in entries if entry.ref.endswith(f"/{wanted}")]
        or [entry for entry in entries if entry.ref.rpartition("/")[2].startswith(wanted[:-3])]
    )
    if not found:
        raise ClewError(f"there is no lesson {ref!r:.200}; `clew lessons` lists them")
    if len(found) > 1:
        raise ClewError(f"{len(found)} lessons go by {ref!r}, such as {found[0].ref}; give the whole ref")
    return _read(found[0])


def rivals_of(lesson: Lesson, lessons: Sequence[Lesson]) -> list[Lesson]:
    """Those that it still contradicts. Either of two may name the other."""
    standing = (other for other in lessons if other.status != "retired" and other.ref != lesson.ref)
    return [other for other in standing if other.ref in lesson.contradicts or lesson.ref in other.contradicts]


def disputes(lessons: Sequence[Lesson]) -> list[tuple[Lesson, Lesson]]:
    """Each pair that waits for a person to choose, once."""
    naming = [lesson for lesson in lessons if lesson.contradicts and lesson.status != "retired"]
    pairs = {frozenset((one.ref, other.ref)): (one, other) for one in naming for other in rivals_of(one, lessons)}
    return list(pairs.values())


def _as_seen(draft: Draft, ref: str, version: str | None) -> Lesson:
    lesson = _read(draft.entry(ref))
    if version is not None and version != lesson.version:
        raise ClewError(f"{ref} has changed since you saw it; read it again with `clew lessons {ref}`")
    return lesson


def _read(entry: Entry) -> Lesson:
    try:
        return read_lesson(entry)
    except ValueError as error:
        raise ClewError(f"{entry.ref} is no lesson as it stands: {error}") from None


def _retire(draft: Draft, lesson: Lesson, because: str) -> Result:
    """It goes on naming its rivals, so that approving it later retires them."""
    return save(draft, replace(lesson, status="retired", because=because, approved_by=""))


def _because(done: str, author: Author, why: str) -> str:
    return f"{done} by {author.name}" + (f": {said}" if (said := _typed(why)) else "")


def _typed(text: str) -> str:
    return squeeze(mask(evidence(encodable(text))))


def unshared(library: Library) -> list[Entry]:
    private = [entry for entry in browse(library.within(OWNERS)).all() if entry.private]
    return _without_idle_lessons(library, private)


def refs_to_share(library: Library, path: str) -> list[str]:
    """The private entries of a folder, with its overviews where a person or a model has written one; or the entry."""
    folder = checked_path(path)
    inside = library.read(lambda listing: list(listing.under(folder))) if folder else []
    own = [entry for entry in inside if entry.private and f"{entry.text}\n".encode() != blank_overview(entry.ref)]
    return [entry.ref for entry in _without_idle_lessons(library, own)] if inside else [path]


def _without_idle_lessons(library: Library, entries: list[Entry]) -> list[Entry]:
    if not entries:
        return []
    idle = library.read(lambda listing: {one.ref for one in lessons_in(listing) if one.status != "active"})
    return [entry for entry in entries if entry.ref not in idle]
