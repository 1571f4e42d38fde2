"""The cues that need no language model."""
