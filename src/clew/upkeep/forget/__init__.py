"""Removing an entry, a step or a run from everywhere in the store. Start at `forget.py`.

`planning.py` works out what goes, as a `Loss`, which can tell whether a text quotes it. Each part of the store then has
a module that clears it: `runs`, `entries`, `lessons`, `findings`, `paperwork` and `workshop`. For a pruned run,
`remnants.py` stands in for the trace.
"""
