"""Bringing folders of Markdown into the library. `finding.py` finds the files, and `notes.py` imports them."""
