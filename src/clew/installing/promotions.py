"""Carrying out a lesson's promotion, whole or not at all: its files, its entry, and the adoption of its check."""

from clew.coach.checks.enforcing import adoption
from clew.errors import ClewError
from clew.installing.files import Change, carry_out, read
from clew.learning.keeping import save
from clew.learning.promoting.promotion import File, Promotion
from clew.lessons.lesson import read_lesson
from clew.library.library import Library
from clew.library.operations import Author
from clew.window import trust


def rehearse(library: Library, promotion: Promotion, author: Author) -> list[File]:
    """Every file that would change, the lesson's entry first."""
    with library.drafting(author) as draft:
        save(draft, promotion.after)
        own = [File(library.tree.path(place), before, after) for place, before, after in draft.changes()]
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


def _change(file: File, before: bytes | None, after: bytes | None) -> Change:
    return Change(file.path, before, after, [], file.stays or file.path.parent)
