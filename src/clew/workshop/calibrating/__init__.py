"""Measuring which dose of lessons a model should get."""
