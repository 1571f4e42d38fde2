"""The coach: it watches a run, and speaks only when that may change the next action."""
