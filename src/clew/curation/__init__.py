"""Deciding what the library should hold. Each way in is apart from the others.

- `filing.py`: `remember`, which files a text by its likeness to the entries. It is the simplest, so start there.
- `curator.py`: a language model files what matters in a run, a file or a text.
- `reading.py`, `writing.py`: the tools with which an agent does so itself, offered through `toolbox.py`.
- `importing/` brings in folders of Markdown, and `tidying/` keeps the library in order.
"""
