"""Keeping the library in order, with no language model. Start at `tidy.py`, which lists the passes."""
