"""What the model sees. This package only decides: it returns layouts and records, and `Run` writes them.

Start at `window.py`, which sends a history whole, appends to the last request, or cuts. A request is a `layout`, sized
by the `meter`. A cut compiles a `ledger_page` from what a `policy` ranks. Between cuts, `notes` join the newest step.
`hook_window.py` does the same for an agent that keeps its own window.
"""
