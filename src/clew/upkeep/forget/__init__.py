"""Removing an entry, a step, a run or a user from everywhere in the store.

`plan.py` works out what goes, as a `Loss`, which can tell whether a text quotes it, and carries that out: in the runs
and the workshop by `runs.py`, and in the library by `entries.py`. Caches are purged through the list of views.
"""
