"""Adding a transcript's runs to the store, which may have some of their steps already. Start at `recordings.py`.

`formats/` reads the files, and `curation/importing/` brings in Markdown notes.
"""
