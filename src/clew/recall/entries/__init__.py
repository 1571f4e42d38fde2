"""Searching the library's entries, and judging whether the best of them answers."""
