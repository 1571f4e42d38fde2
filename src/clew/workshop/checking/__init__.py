"""Checking a spec before anything is spent on it."""

from clew.errors import ClewError
from clew.trace.store import Store
from clew.workshop.spec import Spec
from clew.workshop.tasks import load_tasks


def require_valid(store: Store, spec: Spec, *, searching: bool) -> None:
    if not load_tasks(store, spec, "search"):
        raise ClewError("the search split has no tasks")
