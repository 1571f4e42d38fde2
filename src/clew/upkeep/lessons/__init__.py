"""Drawing lessons from runs, and keeping them up. Start at `learn.py`, which is one round of `clew learn`.

`extract.py` reads a run's findings (`procedures.py`, `recoveries.py`), and with a model so does `distil.py`. Findings
that teach the same make a case (`findings.py`), and a case makes or strengthens a lesson. `outcomes.py`
retires the lessons that fail, `edit.py` writes them, and `promote.py` turns one into a check, a skill or instructions.
"""
