"""The protocols that the stand-in speaks, each written from its provider's contract and not from Clew's code."""
