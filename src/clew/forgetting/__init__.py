"""Removing an entry, a step or a run from everywhere in the store."""
