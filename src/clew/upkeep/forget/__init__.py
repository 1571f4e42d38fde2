"""Removing an entry, a step, a run or a user from everywhere in the store.

`plan.py` works out what goes, as a `Loss`, which can tell whether a text quotes it. `erase.py` carries that out, with a
module for each part of the store: `runs`, `entries` and `workshop`. Caches are purged through the list of views.
"""
