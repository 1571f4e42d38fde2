"""Everything that is stored, and the only code that touches its files, SQL, indexes and locks.

Read `step.py` and `records.py` (what is stored), then `trace.py` (one run) and `traces.py` (which run a history belongs
to, as `matching.py` and `changes.py` decide). `store.py` gives the back end that `interfaces.py` describes and `files/`
implements; `views.py` feeds what is derived from it. `secrets/` masks what goes in. This file imports nothing, since
every hook loads it.
"""
