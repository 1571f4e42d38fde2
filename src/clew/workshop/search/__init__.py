"""The search for a better harness. Start at `searching.py`.

A proposer (`by_settings.py`, `by_model.py` or `by_command.py`) writes a candidate, `vetting.py` checks it, trials on
the search split score it, and `archiving.py` keeps it for the next proposer to read.
"""
