"""Measuring which dose of lessons a model should get. Start at `calibrating.py`.

`origins.py` leaves out the tasks that the lessons came from, `rounds.py` lays out the trials, and `choosing.py` is the
rule that reads them.
"""
