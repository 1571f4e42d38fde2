"""Typed, cited observations, drawn from steps with no language model."""
