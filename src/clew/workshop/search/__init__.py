"""The search for a better harness: proposers write candidates, and trials score them. Start at `optimize.py`."""
