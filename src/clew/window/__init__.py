"""What the model sees. Start at `window.py`, which sends a history whole, appends to the last request, or cuts.

A request is a `layout`, sized by the `meter`. At a cut, `compiling` fills a `page` with the `core` and then with what a
`policy` ranks. Between cuts, `notes` adds what is opened, recalled or known to the newest step. `additions` does the
same for an agent that keeps its own window, and `fallback` is what is sent when all this fails.
"""
