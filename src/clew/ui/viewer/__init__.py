"""The viewer: web pages on a store, rendered on the server.

`guard.py` says who may see one. A function in `pages/` takes what it needs from `site.py`, and `rendering.py` fills its
template. `following/` keeps what has been read of each trace, and `exporting.py` writes a view as one file.
"""
