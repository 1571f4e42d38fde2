"""Turning a lesson into a check, a skill or instructions. Nothing is written here. Start at `planning.py`."""
