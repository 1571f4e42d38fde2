"""What happened, kept whole: each run's append-only log, and the store that holds them.

Read `step.py` and `records.py` (what is stored), then `trace.py` (one run) and `traces.py` (which run a history belongs
to, as `matching.py` and `changes.py` decide). `masking.py` takes secrets out first. `store.py`, `locks.py`, `caches.py`
and `replacing.py` handle files for every layer above.
"""
