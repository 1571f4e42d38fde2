"""Searching the library's entries, and judging whether the best of them answers.

Read `search.py` first. It reads the question (`question.py`), matches passages (`index.py`), orders them and their
entries (`ranking.py`), and judges the best (`verdict.py`).
"""
