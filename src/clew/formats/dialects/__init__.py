"""The shapes in which a live history may come, and goes out again. Start at `dialect.py`, and then `chat.py`."""
