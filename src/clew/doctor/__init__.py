"""Finding what is wrong with a store, its models and its installs. Every check only reads."""
