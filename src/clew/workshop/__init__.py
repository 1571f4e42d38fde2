"""Measure what memory does for an agent, on paired trials.

`spec/` says what is measured, and `trials/` runs it. `compare.py`, `calibrate.py`, `optimize.py` and `promote.py` each
run their trials through one `Experiment`. `replay.py` needs no model, and `coach_training.py` tunes a small coach.
"""
