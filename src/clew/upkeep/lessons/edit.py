"""Writing lessons to the library, and a person's decisions on them. Each is one batch, so it can be undone."""

import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from clew.errors import ClewError
from clew.ledger.speakers import evidence
from clew.library.display import browse
from clew.library.document import Document
from clew.library.edits import TITLE_LENGTH, new_ref
from clew.library.entry import LESSON, Entry
from clew.library.journal import Draft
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
LONGEST = 2000  # characters of a lesson that a person adds; every run may be given it
# How a trigger opens, and how its file's name does.
_FRAMES = {"you are about to ": "before you ", "you have ": "after you have ", "the task involves ": "", "you ": ""}
_FRAME = re.compile(f"^(?:{'|'.join(_FRAMES)})(?!would )")


def save(draft: Draft, lesson: Lesson) -> Result:
    """Put a lesson in a draft. A new one starts private; of any other, only what has changed is written."""
    fields = mask_json({"sources": msgspec.to_builtins(list(lesson.sources)) or None, LESSON: lesson.field})
    author, now = draft.author, utc_iso(draft.now)
    if not lesson.ref:
        title = clip(squeeze(mask(lesson.told)), TITLE_LENGTH)
        name = slug(_FRAME.sub(lambda frame: _FRAMES[frame[0]], mask(lesson.trigger)) or title)
        ref = next(ref for ref in numbered(new_ref(draft, f"{FOLDER}/{lesson.kind}/{name}.md")) if not draft.place(ref))
        made = {"title": title, "author": author.name, "by_model": author.is_model or None, "created": now}
        document = Document().with_body(mask(lesson.body)).with_fields(made | {"id": new_id()} | fields)
        draft.save(Place(ref, private=True), document)
        return Result("add", ref, "added", lesson.status)
    old = read_lesson(draft.entry(lesson.ref))
    if old == lesson:
        return Result("update", lesson.ref, "unchanged")
    if old.body == lesson.body:
        draft.edit(lesson.ref, fields)
    else:
        draft.edit(lesson.ref, {"updated": now, "updated_by": author.name, **fields}, mask(lesson.body))
    change = "; ".join([lesson.status, *warnings(lesson)]) if lesson.status != old.status else ""
    return Result("update", lesson.ref, "updated", change)


def warnings(lesson: Lesson) -> list[str]:
    """Return what follows for a lesson's promotions, if it is not active."""
    check = "its check is off" if lesson.check and lesson.status != "active" else ""
    return [warning for warning in (check, left_behind(lesson)) if warning]


def left_behind(lesson: Lesson) -> str:
    """Return where agents can still read a lesson that is withdrawn, if anywhere."""
    if lesson.status == "active" or not lesson.copies:
        return ""
    return f"agents still read it in {', '.join(lesson.copies)}, until `clew promote {lesson.ref} --remove`"


def approve(library: Library, ref: str, author: Author, *, version: str | None = None, why: str = "") -> Batch:
    """Make a lesson active, and retire those that it contradicts. `version` is the one that the person saw."""
    with library.drafting(author) as draft:
        lesson = find(library, ref, version)
        approved = replace(
            lesson,
            status="active",
            because=_because("approved", author, why),
            approved_by=author.name,
            contradicts=(),
            restored=utc_iso(draft.now) if lesson.status == "retired" else lesson.restored,
        )
        results = [save(draft, approved)]
        if draft.entry(lesson.ref).archived:  # which would keep it retired
            draft.edit(lesson.ref, {"archived": None})
        for rival in rivals_of(lesson, list(lessons_in(draft.listing))):
            # It goes on naming its rivals, so that approving it later retires them.
            loser = replace(rival, contradicts=tuple(dict.fromkeys([*rival.contradicts, lesson.ref])))
            results.append(_retire(draft, loser, f"{author.name} approved a lesson that says otherwise"))
        return Batch(results, library.journal.commit(draft, ["approved a lesson"], results))


def retire(library: Library, ref: str, author: Author, *, version: str | None = None, why: str = "") -> Batch:
    """Retire a lesson. Its entry stays, so that it is not learnt again."""
    with library.drafting(author) as draft:
        results = [_retire(draft, find(library, ref, version), _because("retired", author, why))]
        return Batch(results, library.journal.commit(draft, ["retired a lesson"], results))


def add(library: Library, author: Author, kind: LessonKind, trigger: str, advice: str, reason: str) -> Batch:
    """Add a person's own lesson, which is active at once."""
    trigger, advice, reason = map(_typed, (trigger, advice, reason))
    if not advice:
        raise ClewError("the advice is empty; say what an agent should do")
    if len(trigger + advice + reason) > LONGEST:
        raise ClewError(f"a lesson may have {LONGEST:,} characters; shorten it, or file it with `clew remember`")
    lesson = Lesson(kind=kind, trigger=as_trigger(trigger), advice=advice, reason=reason)
    lesson = replace(lesson, status="active", because=f"written by {author.name}", approved_by=author.name)
    with library.drafting(author) as draft:
        if same := next((old for old in lessons_in(draft.listing) if old.wording == lesson.wording), None):
            return Batch([Result("add", same.ref, "unchanged", f"it is there already, and is {same.status}")])
        results = [save(draft, lesson)]
        return Batch(results, library.journal.commit(draft, ["wrote a lesson"], results))


def find(library: Library, ref: str, version: str | None = None) -> Lesson:
    """Return a lesson by its ref, its file's name, or a start of that name which no other has."""
    wanted = checked_ref(ref)
    entries = [entry for entry in library.listing().under(FOLDER) if entry.lesson is not None]
    found = (
        [entry for entry in entries if entry.ref == wanted]
        or [entry for entry in entries if entry.ref.endswith(f"/{wanted}")]
        or [entry for entry in entries if entry.ref.rpartition("/")[2].startswith(wanted[:-3])]
    )
    if not found:
        raise ClewError(f"there is no lesson {ref!r:.200}; `clew lessons` lists them")
    if len(found) > 1:
        raise ClewError(f"{len(found)} lessons go by {ref!r}, such as {found[0].ref}; give the whole ref")
    if version not in (None, (entry := found[0]).version):
        raise ClewError(f"{entry.ref} has changed since you saw it; read it again with `clew lessons {entry.ref}`")
    try:
        return read_lesson(entry)
    except ValueError as error:
        raise ClewError(f"{entry.ref} is no lesson as it stands: {error}") from None


def rivals_of(lesson: Lesson, lessons: Sequence[Lesson]) -> list[Lesson]:
    """Return the lessons that it still contradicts. Either of two may name the other."""
    standing = (other for other in lessons if other.status != "retired" and other.ref != lesson.ref)
    return [other for other in standing if other.ref in lesson.contradicts or lesson.ref in other.contradicts]


def disputes(lessons: Sequence[Lesson]) -> list[tuple[Lesson, Lesson]]:
    """Return each pair that waits for a person to choose, once."""
    naming = [lesson for lesson in lessons if lesson.contradicts and lesson.status != "retired"]
    pairs = {frozenset((one.ref, other.ref)): (one, other) for one in naming for other in rivals_of(one, lessons)}
    return list(pairs.values())


def unshared(library: Library) -> list[Entry]:
    """Return the owner's private entries that are ready to share."""
    return _ready(library, list(browse(library.within(OWNERS)).all()))


def refs_to_share(library: Library, path: str) -> list[str]:
    """Return a folder's entries that are ready to share, with the overviews that someone wrote; or else the ref."""
    inside = list(library.listing().under(folder)) if (folder := checked_path(path)) else []
    written = [entry for entry in inside if f"{entry.text}\n".encode() != blank_overview(entry.ref)]
    return [entry.ref for entry in _ready(library, written)] if inside else [path]


def _ready(library: Library, entries: list[Entry]) -> list[Entry]:
    idle = {lesson.ref for lesson in lessons_in(library.listing()) if lesson.status != "active"}
    return [entry for entry in entries if entry.private and entry.ref not in idle]


def _retire(draft: Draft, lesson: Lesson, because: str) -> Result:
    return save(draft, replace(lesson, status="retired", because=because, approved_by=""))


def _because(done: str, author: Author, why: str) -> str:
    return f"{done} by {author.name}" + (f": {said}" if (said := _typed(why)) else "")


def _typed(text: str) -> str:
    return squeeze(mask(evidence(encodable(text))))
