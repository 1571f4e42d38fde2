"""Adapters for frameworks."""
