"""Cues that need nothing but the run itself. Start at `conduct.py`, which reads the run for all four.

- `standing.py`: a call goes against a standing ask (`bans`, `breaches`, `awareness`).
- `superseded.py`: it uses a value that has been replaced (`swaps`).
- `unfinished.py`: the agent says that it is done, and is not (`claims`, `probes`, `requirements`).
- `circling.py`: it repeats itself without progress (`waiting`).
"""
