"""Planning and carrying out a lesson's promotion."""

from pathlib import Path
from typing import NamedTuple, get_args

from msgspec.structs import replace

from clew.coach.cues.checks import adoption
from clew.errors import ClewError
from clew.integrations.install.files import FileChange, carry_out, read
from clew.library import trust
from clew.library.lessons import Check, Lesson, read_lesson
from clew.library.library import Library
from clew.library.operations import Author, person
from clew.shared import Shared
from clew.upkeep.lessons.checks import derive, replay
from clew.upkeep.lessons.edit import rivals_of, save
from clew.upkeep.lessons.promote import Form, Planner, PromotedFile, Promotion, Suggestion, suggest


class Wish(NamedTuple):
    """What a person has asked for."""

    form: Form | None
    into: Path | None
    check: Check  # empty unless the person spelt one out
    remove: bool


def require_standing(shared: Shared, lesson: Lesson) -> None:
    if lesson.status == "retired" or rivals_of(lesson, shared.stock.all()):
        state = "is retired" if lesson.status == "retired" else "contradicts another lesson"
        raise ClewError(f"{lesson.ref} {state}; approve it first, with `clew lessons`")


def suggestion_for(shared: Shared, lesson: Lesson) -> Suggestion:
    check = lesson.check or derive(lesson, shared.coaching.experience)
    tried = replay(shared.traces, replace(lesson, check=check)) if check else None
    return suggest(lesson, check_helps=tried is not None and len(tried.caught) >= len(tried.wrongly_stopped))


def plan(shared: Shared, lesson: Lesson, wish: Wish) -> Promotion:
    key, project = shared.library.entry(lesson.ref).id or lesson.ref, shared.traces.store.home.parent
    planner = Planner(lesson, key, project, wish.into and wish.into.expanduser().absolute(), person().name)
    if wish.remove:
        return planner.removal([wish.form] if wish.form else get_args(Form))
    if wish.form == "check":
        return planner.check(wish.check or lesson.check or derive(lesson, shared.coaching.experience))
    return planner.skill(shared.traces) if wish.form == "skill" else planner.block()


def rehearse(library: Library, promotion: Promotion, author: Author) -> list[PromotedFile]:
    """Every file that would change, the lesson's entry first."""
    with library.drafting(author) as draft:
        save(draft, promotion.after)
        own = [PromotedFile(library.tree.path(place), before, after) for place, before, after in draft.changes()]
    return [*own, *promotion.files]


def is_adopted(library: Library, promotion: Promotion) -> bool:
    return trust.is_trusted(adoption(library.store, promotion.after))


def fulfil(library: Library, promotion: Promotion, author: Author) -> str | None:
    """Returns the journal's batch, if the entry changed. Nothing is written but what the person saw."""
    before, after, files, adopts = promotion
    with library.drafting(author) as draft:
        if read_lesson(draft.entry(before.ref)) != before or any(read(file.path) != file.before for file in files):
            raise ClewError(f"{before.ref} or a file has changed since it was shown, so nothing was written; try again")
        result = save(draft, after)
        if adopts:
            trust.grant(adoption(library.store, after))
        carry_out([_change(file, file.before, file.after) for file in files])
        try:
            batch = library.journal.commit(draft, ["changed where a lesson is promoted to"], [result])
        except BaseException:
            carry_out([_change(file, file.after, file.before) for file in reversed(files)])
            raise
    for file in files:
        if file.before is None:
            file.path.chmod(file.mode)
    if before.check and not after.check:
        trust.revoke(adoption(library.store, before))
    return batch


def _change(file: PromotedFile, before: bytes | None, after: bytes | None) -> FileChange:
    return FileChange(file.path, before, after, [], file.stays or file.path.parent)
