"""Teach a small model to coach, and score any coach on recorded runs. Start at `examples.py`."""
