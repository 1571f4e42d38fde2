"""What a person decides of a lesson. Each decision is one batch of the journal, so it can be undone."""

from collections.abc import Sequence

from msgspec.structs import replace

from clew.errors import ClewError
from clew.learning.keeping import save
from clew.ledger.voices import evidence
from clew.lessons.lesson import FOLDER, Kind, Lesson, as_trigger, read_lesson
from clew.lessons.stock import lessons_in
from clew.library.draft import Draft
from clew.library.entry import Entry
from clew.library.library import Library
from clew.library.operations import Author, Batch, Result
from clew.library.paths import checked_ref
from clew.times import utc_iso
from clew.trace.masking import mask
from clew.words import encodable, squeeze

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


def add(library: Library, author: Author, kind: Kind, trigger: str, advice: str, reason: str) -> Batch:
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
