"""Bringing folders of Markdown into the library."""
