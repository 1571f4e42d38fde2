"""The viewer: web pages on a store, rendered on the server.

`app.py` lists the pages and decides who may see them. A page is a function in `run_pages.py` or `library_pages.py`. It
takes what it needs from `site.py`, and `render.py` fills its template.
"""
