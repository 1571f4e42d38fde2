"""Deleting old runs to make room. Unlike forgetting, it leaves what was drawn from them."""
