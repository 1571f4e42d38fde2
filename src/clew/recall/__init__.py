"""Finding steps and entries again, and answering from them.

Read `search.py` (for whoever asks), then `earlier.py` (what a window is offered unasked) and `ask.py`. All runs are
indexed by `step_index.py`, which also searches one run in memory; `ranking.py` orders what either finds. The
library has a ranker of its own, in `entries/`.
"""
