"""The entry points: the proxy, hooks, MCP, `install`, and one public module for each framework.

An adapter passes each of its framework's requests through `clew.exchange`, and `adapter.py` has what they share.
`anthropic.py` is of another kind: a tool with which the model edits the library.
"""
