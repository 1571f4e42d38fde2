"""Other programs' formats. All are read into Chat Completions messages, which `messages.py` turns into steps.

For transcripts on disk, read `transcripts/files.py`, which chooses the format, then `recording.py`, which every format
builds. For a live history, read `history_reader.py` and `dialects/`.
"""
