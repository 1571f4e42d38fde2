"""`ask`: an answer from memory, by the cheapest tier that can give one.

Read `asker.py` first. It tries `cache.py`, then the hits alone (`evidence.py`), and then a model (`inquiry.py`), whose
reply `grounding.py` checks.
"""
