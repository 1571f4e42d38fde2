"""Adapters for frameworks, one public module for each. Start at `_loop.py`, which has what they share.

An adapter passes each of its framework's requests through `clew.exchange`, with a dialect for its messages.
`anthropic.py` is of another kind: a tool with which the model edits the library, by `_commands.py`.
"""
