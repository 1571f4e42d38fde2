"""Learning from every run how tools are misused, and warning of it.

A slip is a call that failed through the agent's own mistake, unlike a test that fails. A pitfall is one slip, as often
as it was met. Start at `slips.py`; `course.py` then pairs each with its fix. `watch.py` holds what the run at hand has
seen, `experience.py` what all runs have, and `cues.py` speaks from both.
"""
