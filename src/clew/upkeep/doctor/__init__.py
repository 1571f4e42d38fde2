"""Finding what is wrong with a store and its models. `examine.py` runs every check; each only reads."""
