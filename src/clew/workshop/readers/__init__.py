"""Readers of task files. An error names a place in the file, and never quotes it: it may be held out."""
