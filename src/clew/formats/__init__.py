"""Outside formats, one module each. All are read into Chat Completions messages, which `openai.py` turns into steps.

For transcripts on disk, read `files.py`, which chooses the format, then `recording.py`, which every format builds.
For a live history, read `reader.py` and `dialects/`. `completions.py` and `streams.py` read a provider's answer.
"""
