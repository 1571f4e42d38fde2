"""The proxy: a Chat Completions endpoint with the loop inside."""
