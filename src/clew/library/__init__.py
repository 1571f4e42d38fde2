"""The Markdown tree: its entries, the operations that change them, and their lifecycle.

Read `entry.py` and `operations.py`, then `library.py`. A batch of operations edits a draft (`batches.py`, `draft.py`),
which `journal.py` writes or `review.py` holds for a person. Reads go to `listing.py`, a cache of the files.
"""
