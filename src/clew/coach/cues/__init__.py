"""The cues that need no language model, one to a file."""
