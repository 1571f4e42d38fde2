"""The `replay` spec: recorded runs as tasks, and what a window would have shown of what they went on to use."""
