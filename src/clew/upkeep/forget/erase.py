"""Carrying out a plan. It is stored until the end, and each part can be done twice, so a crash loses nothing."""

import logging
import math
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from clew.errors import ClewError
from clew.library.library import Library
from clew.models.calls import strings
from clew.store.interfaces import Cache, Lock, Space, View
from clew.store.migrations import delete_copies
from clew.store.overview import in_full
from clew.store.refs import run_of
from clew.store.store import Store
from clew.store.users import Name, stored_name
from clew.upkeep.forget import entries, runs, workshop
from clew.upkeep.forget.loss import ForgetReport, Loss
from clew.upkeep.forget.plan import ForgetPlan, Planner, quoting_calls
from clew.upkeep.lessons.extract import FindingsCache
from clew.upkeep.lessons.findings import Finding

PLAN = Space.FORGETTING, "plan.json"
SPARED = (Cache.MARKS, Cache.WORKSHOP, Cache.CHECKS)  # the first has no words, and the workshop's are searched for them
logger = logging.getLogger("clew")


def plan(library: Library, ref: str) -> ForgetPlan:
    if not isinstance(ref, str) or not ref.strip():
        raise ClewError("the ref is empty, so nothing was forgotten; name a run, a step or an entry")
    ref = in_full(library.store, ref)
    return _resumed(library.store, ref, is_user=False) or Planner(library).for_ref(ref)


def plan_for_user(library: Library, name: Name) -> ForgetPlan:
    user = stored_name(name)
    return _resumed(library.store, user, is_user=True) or Planner(library).for_user(user)


def unfinished_plan(store: Store) -> ForgetPlan | None:
    try:
        return None if (data := store.documents.get(*PLAN)) is None else msgspec.json.decode(data, type=ForgetPlan)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        place = store.documents.place(*PLAN)
        raise ClewError(f"{place} cannot be read; delete it, and forget its ref again") from error


def carry_out(library: Library, views: Sequence[View], planned: ForgetPlan) -> ForgetReport:
    """Erase what a plan names. Callers then sync the views, so that no later search has to wait for that."""
    store = library.store
    try:
        with store.locks.hold(Lock.FORGET, math.inf), store.locks.hold(Lock.LEARNING, math.inf):
            if unfinished := unfinished_plan(store):
                _erase(library, views, unfinished.loss)
            if planned != unfinished and not planned.report.is_empty:
                store.documents.put(*PLAN, msgspec.json.encode(planned))
                _erase(library, views, planned.loss)
            store.documents.put(*PLAN, None)
    except (OSError, ClewError) as error:
        cause = store.unusable(error) if isinstance(error, OSError) else error
        raise ClewError(f"forgetting {planned.report.ref} is not finished: {cause}; then run it again") from error
    return replace(planned.report, done=True)


def _resumed(store: Store, ref: str, *, is_user: bool) -> ForgetPlan | None:
    if unfinished := unfinished_plan(store):
        if (unfinished.report.ref, bool(unfinished.loss.user)) == (ref, is_user):
            return unfinished
        earlier = unfinished.report.ref
        logger.warning("forgetting %s is not finished; the next `clew forget` that is done finishes it", earlier)
    return None


def _erase(library: Library, views: Sequence[View], loss: Loss) -> None:
    """Erase sources before their views, which would read them again; and those before what a search may yet write."""
    store = library.store
    if loss.user:
        runs.delete_all(store, loss.user)
    delete_copies(loss.copies)
    runs.sweep(store, loss)
    entries.erase(library, loss)
    _erase_findings(store, loss)
    for view in views:
        view.purge()
    runs.sweep(store, loss)  # a request that was under way may have quoted the old index
    with store.locks.hold(Lock.LIBRARY, math.inf):  # or a draft might be a batch that is being written
        store.documents.drop_drafts()
        store.documents.drop_caches(keep=[*SPARED, *(view.name for view in views)])
    workshop.erase(store, loss)
    quoting_calls(store, loss, blank=True)


def _erase_findings(store: Store, loss: Loss) -> None:
    """Have a run that lost a step read again. The others stay read, or a forgotten lesson would be learnt again."""

    def holds(finding: Finding) -> bool:
        cites = any(loss.is_source(source.ref) for source in finding.sources)
        return cites or any(map(loss.is_in, strings(msgspec.to_builtins(finding))))

    cache, changed = FindingsCache(store), {loss.run, *map(run_of, loss.steps)}
    for found in cache.all():
        if changed & {found.run, *found.lineage}:
            cache.drop(found.run)
        # A model may have drawn on another run. What was mined holds only words that its own trace still has.
        elif any(map(holds, found.guidelines)):
            cache.put(replace(found, guidelines=tuple(one for one in found.guidelines if not holds(one))))
