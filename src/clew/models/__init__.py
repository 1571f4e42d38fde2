"""The models that Clew runs or calls."""
