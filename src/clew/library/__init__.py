"""What is kept as Markdown: entries, the operations that change them, lessons and promoted harnesses.

Read `entry.py` and `operations.py`, then `library.py`. A batch of operations (`edits.py`, `moves.py`) changes a
draft, which `journal.py` writes or holds for review. Reads go to `listing.py`. Only `tree.py` touches the files.
"""
