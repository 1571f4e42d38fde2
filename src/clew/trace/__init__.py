"""What happened, kept whole: steps, their log, refs and masking."""
