"""Running trials, each in a process of its own. Start at `trial.py`, and then `experiment.py`."""
