"""Carrying out a plan. It is kept on disk until the end, and each part can be done twice, so a crash loses nothing."""

import logging
import math
import shutil
from pathlib import Path

import msgspec

from clew.errors import ClewError
from clew.library.operations import person
from clew.shared import Shared
from clew.store.disk import unusable, write_atomically
from clew.store.interfaces import Cache
from clew.store.overview import in_full
from clew.store.store import Store
from clew.store.users import Name, stored_name
from clew.upkeep.forget import entries, findings, paperwork, workshop
from clew.upkeep.forget.caches import outdated_caches
from clew.upkeep.forget.loss import ForgetReport, Loss
from clew.upkeep.forget.plan import ForgetPlan, make_plan, make_user_plan
from clew.upkeep.forget.runs import delete_runs, sweep
from clew.upkeep.lessons import findings as record

FOLDER = "forgetting"
logger = logging.getLogger("clew")


def forget(shared: Shared, planned: ForgetPlan, *, dry_run: bool) -> ForgetReport:
    if dry_run:
        return planned.report
    report = carry_out(shared, planned)
    shared.search.step_index.sync()
    return report


def plan(shared: Shared, ref: str) -> ForgetPlan:
    if not isinstance(ref, str) or not ref.strip():
        raise ClewError("the ref is empty, so nothing was forgotten; name a run, a step or an entry")
    ref = in_full(shared.traces.store, ref)
    return _resumed(shared.traces.store, ref, is_user=False) or make_plan(shared.library, ref)


def plan_for_user(shared: Shared, name: Name) -> ForgetPlan:
    user = stored_name(name)
    return _resumed(shared.traces.store, user, is_user=True) or make_user_plan(shared.library, user)


def _resumed(store: Store, ref: str, *, is_user: bool) -> ForgetPlan | None:
    if unfinished := _unfinished(store):
        if (unfinished.report.ref, bool(unfinished.loss.user)) == (ref, is_user):
            return unfinished
        earlier = unfinished.report.ref
        logger.warning("forgetting %s is not finished; the next `clew forget` that is done finishes it", earlier)
    return None


def carry_out(shared: Shared, planned: ForgetPlan) -> ForgetReport:
    """The word index is left empty. Callers catch it up at once, so that no later search has to wait for it."""
    store = shared.traces.store
    shared.filler.stop()
    try:
        with store.lock("forget:all", math.inf), store.lock(record.LOCK, math.inf):
            if unfinished := _unfinished(store):
                _erase(shared, unfinished.loss)
            if planned != unfinished and not planned.report.is_empty:
                store.private_folder(FOLDER)
                write_atomically(_plan_file(store), msgspec.json.encode(planned))
                _erase(shared, planned.loss)
            _plan_file(store).unlink(missing_ok=True)
    except (OSError, ClewError) as error:
        cause = unusable(store.private, store.private, error) if isinstance(error, OSError) else error
        raise ClewError(f"forgetting {planned.report.ref} is not finished: {cause}; then run it again") from error
    return msgspec.structs.replace(planned.report, done=True)


def _erase(shared: Shared, loss: Loss) -> None:
    """Sources go before their indexes, which would read them again; and those before what a search may yet write."""
    store, archive = shared.traces.store, shared.search.step_index
    if loss.user:
        delete_runs(shared.traces, loss.user)
    for copy in loss.copies:
        Path(copy).unlink(missing_ok=True)
    sweep(shared.traces, loss)
    _erase_in_library(shared, loss)
    archive.purge()
    shared.coaching.experience.purge()
    findings.erase(store, loss)
    sweep(shared.traces, loss)  # a request that was under way may have quoted the old index
    for part in (Cache.ANSWERS, Cache.EPISODES):
        shutil.rmtree(store.cache / part, ignore_errors=True)
    for cache in outdated_caches(store):  # an earlier release's hold the words too
        shutil.rmtree(cache) if cache.is_dir() else cache.unlink()
    workshop.erase(store, loss)
    paperwork.calls(store, loss, dry_run=False)


def _erase_in_library(shared: Shared, loss: Loss) -> None:
    library, store = shared.library, shared.traces.store
    with library.drafting(person()) as draft:
        entries.draft_loss(draft, loss)
        entries.write(draft)
        for file in paperwork.batches(store, loss) + paperwork.proposals(store, loss):
            file.unlink()
        for entry in loss.entries:
            library.usage.forget(entry)
        library.discard_listing()  # it keeps the refs of entries that have gone
    for cache in library.cache.parent.iterdir():
        if cache.is_dir() and cache != library.cache:  # other worktrees list private entries too
            shutil.rmtree(cache)
    for cache in store.cache_folder(Cache.ENTRIES).glob("*"):
        if cache.name != store.checkout:
            shutil.rmtree(cache)
    shared.search.entry_index.purge()


def _plan_file(store: Store) -> Path:
    return store.private / FOLDER / "plan.json"


def _unfinished(store: Store) -> ForgetPlan | None:
    try:
        return msgspec.json.decode(_plan_file(store).read_bytes(), type=ForgetPlan)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise ClewError(f"{_plan_file(store)} cannot be read; delete it, and forget its ref again") from error
