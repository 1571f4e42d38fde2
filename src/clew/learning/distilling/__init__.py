"""Guidelines that a language model draws from runs."""

from clew.learning.distilling.distiller import distil

__all__ = ["distil"]
