"""Setting up a coding agent, and undoing it."""
