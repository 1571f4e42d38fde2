"""Measuring what memory does for an agent, on paired trials. Start at `spec.py`, and then `trial.py`.

A spec names tasks (`tasks.py`), an agent (`agents.py`) and an oracle (`oracles.py`). `scheduling.py` makes a job of
each task under each arm, `running.py` gives each job a process (`worker.py`), and `comparison.py` sums up the results.
On that stand `calibrating/`, which chooses a dose; `search/`, which makes candidates; and `promoting.py`, which tries
one on held-out tasks. A candidate's code runs in a further process: `confining.py` speaks to `cell.py` over `wire.py`.
"""
