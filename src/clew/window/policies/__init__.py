"""The built-in policies. Each module has a `policy`, as a user's own would."""
