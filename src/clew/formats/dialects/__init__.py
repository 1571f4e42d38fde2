"""The shapes in which a live history may come, and goes out again.

Read `dialect.py` (the seam), then `chat.py` (the simplest one) and `prompt.py` (how the loop uses one).
"""
