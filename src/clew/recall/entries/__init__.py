"""Searching the library's entries, and judging whether the best of them answers.

Read `search.py` first. It matches passages (`index.py`), orders them and their entries by the question (`ranking.py`),
and judges the best (`verdict.py`).
"""
