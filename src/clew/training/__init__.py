"""Teaching a small model to coach, and scoring any coach on recorded runs.

Start at `hindsight.py`, which works out what a coach should have said at each point of a run. `examples.py` writes that
as training data, `tuning.py` tunes a LoRA adapter on it, and `scoring.py` holds a coach's answers against it.
"""
