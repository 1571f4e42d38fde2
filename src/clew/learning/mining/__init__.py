"""What a run teaches, as far as that can be told without a language model. Start at `reading.py`."""
