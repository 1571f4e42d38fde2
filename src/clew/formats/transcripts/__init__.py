"""The files in which other programs record runs. Start at `files.py`, which chooses a file's format."""
