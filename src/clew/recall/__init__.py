"""Finding earlier steps again."""
