"""What runs teach, as far as that can be told without a language model."""
