"""The shapes in which a live history may come, and goes out again."""
