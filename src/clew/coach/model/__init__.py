"""The coach with a language model. Start at `advisor.py`, which is its cue.

At an event, such as a failure, the model is shown a few steps (`moment.py`) and may remind the agent (`replies.py`). In
the background it then edits the run's bank, a short list of facts that it keeps for itself.
"""
