"""What a spec says: its format, its tasks, its oracle, and the checks on them. Start at `schema.py`."""
