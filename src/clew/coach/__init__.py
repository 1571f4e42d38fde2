"""The coach: it watches a run, and speaks only when that may change the next action.

A cue (`cue.py`, to be read first) is one reason to speak; they are in `cues/`, and the one with a language model is
`advisor.py`. `coach.py` lists a run's cues, and decides which of their advice is told. `slips.py` and `fixes.py` find
a run's wrong uses of its tools, and `experience.py` draws on those of earlier runs.
"""
