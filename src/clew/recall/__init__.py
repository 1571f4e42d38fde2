"""Finding steps and entries again.

Read `search.py` (for whoever asks), then `earlier.py` (what a window is offered unasked). Steps are split by
`passages.py` and ordered by `ranking.py`. One run is indexed in memory (`run_index.py`), and all of them on disk
(`archive.py`, `indexes.py`). The library has a search of its own in `entries/`, which `shelf.py` opens.
"""
