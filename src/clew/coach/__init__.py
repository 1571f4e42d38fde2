"""The coach: it watches a run, and speaks only when that may change the next action.

A cue (`cue.py`, to be read first) is one reason to speak. `coaching.py` lists a run's cues, and `coach.py` decides
which of their advice is told. The cues are in `checks/`, `conduct/`, `pitfalls/`, `lessons.py` and `model/`.
"""
