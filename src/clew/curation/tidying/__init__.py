"""Keeping the library in order, with no language model."""
