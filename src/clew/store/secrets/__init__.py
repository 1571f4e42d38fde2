"""Finding secrets in text, and masking them. Start at `masking.py`."""
