"""Searching the library's entries, and judging whether the best of them answers.

Read `search.py` first. It reads the question (`question.py`), matches passages (`index.py`, kept up by `following.py`),
orders them (`ranking.py`) and then their entries (`contest.py`), and judges the best (`verdict.py`).
"""
