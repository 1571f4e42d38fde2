"""Guidelines that a language model draws from runs. Start at `distiller.py`."""
