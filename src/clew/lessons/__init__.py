"""Lessons as they are kept, and the dose of them that a model gets."""
