"""Jobs that keep a store up. Each takes the parts that it needs, and no request loads any of them.

- In: `import_runs.py` and `import_notes.py`, `remember.py` (one text), `curator.py` (with a language model).
- In order: `tidy.py` for the library, `lessons/` for what runs teach, and the doctor for the store's health.
- Out: `forget/` and `prune.py`.
"""
