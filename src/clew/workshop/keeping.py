"""Writing a winner into the library, as one batch of its journal."""

from contextlib import closing
from typing import NamedTuple

from clew.errors import ClewError
from clew.library.entry import SIZE_LIMIT
from clew.library.library import Library
from clew.library.operations import Result, person
from clew.library.tree import Place, Tree
from clew.times import utc_iso
from clew.trace.masking import mask
from clew.trace.refs import new_id
from clew.trace.store import Store
from clew.window import trust
from clew.window.harness import Harness
from clew.window.harness_entry import write_entry
from clew.window.policy import names_harness
from clew.window.promoted import FOLDER, find_promoted
from clew.workshop.evidence import account
from clew.workshop.promoting import Decision
from clew.workshop.spec import Spec

ACCOUNT_ROOM = 10_000  # bytes of an entry for its evidence, which takes about a tenth of that


class Receipt(NamedTuple):
    ref: str
    policy: str  # the shortest name that loads it
    batch: str | None


def require_keepable(store: Store, spec: Spec, harness: Harness) -> None:
    """Asked before the held-out tasks are spent. A masked harness would not be the one that was tried."""
    for text in (harness.code, harness.prompts.ledger, harness.prompts.recall):
        if (masked := mask(text)) != text:
            line = next(new for old, new in zip(text.split("\n"), masked.split("\n"), strict=False) if old != new)
            raise ClewError(f"the candidate seems to hold a secret, in {line.strip()!r:.120}; take it out or reword it")
    if len(write_entry(harness, "").encode()) + ACCOUNT_ROOM > SIZE_LIMIT:
        raise ClewError(f"the candidate is too large for an entry, which may have {SIZE_LIMIT:,} bytes; shorten it")
    _place(store, spec)


def keep(store: Store, spec: Spec, decision: Decision) -> Receipt:
    """The caller has shown its code to the user, who trusts it by this step."""
    harness, author = decision.challenger.harness, person()
    with closing(Library(store)) as library, library.drafting(author) as draft:
        place, earlier = _place(store, spec), find_promoted(store, spec.name)
        if (earlier.harness if earlier else spec.candidates.start) != decision.incumbent.harness:
            raise ClewError(f"{place.ref} changed during the trials, so nothing was written; run it again")
        id = draft.entry(place.ref).id if earlier else new_id()
        document = write_entry(harness, account(decision, spec, store.settings.encoder))
        draft.save(place, document.with_fields({"author": author.name, "created": utc_iso(draft.now), "id": id}))
        trust.grant(harness.code)
        result = Result("promote", place.ref, "updated" if earlier else "added")
        batch = library.journal.commit(
            draft, [f"promote candidate {decision.challenger.name} of {spec.name}"], [result]
        )
    return Receipt(place.ref, spec.name if names_harness(spec.name) else place.ref, batch)


def _place(store: Store, spec: Spec) -> Place:
    if earlier := find_promoted(store, spec.name):
        return earlier.place
    ref = f"{FOLDER}/{spec.name}.md"
    if any(Tree(store).read(Place(ref, private)) is not None for private in (False, True)):
        raise ClewError(f"{ref} exists and is not a harness; move it, so that one can be promoted there")
    return Place(ref, False)
