"""Deciding what the library should hold: by tools, by a model, or by similarity."""
