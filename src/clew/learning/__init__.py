"""Drawing lessons from runs, and keeping them up. Start at `learn.py`, which is one round of `clew learn`.

Each run gives findings (`mining/`, or with a model `distilling/`). Findings that teach the same make a case
(`cases.py`), and a case makes or strengthens a lesson (`merging.py`). `outcomes.py` retires those that fail,
`deciding.py` carries out a person's choices, and `promoting/` turns a lesson into a check, a skill or instructions.
"""
