"""Lessons as they are kept, and the dose of them that a model gets. `learning/` writes them.

Start at `lesson.py`. `stock.py` reads a store's lessons, `prescribing.py` chooses a model's dose, `serving.py` puts a
dose into words, and `triggers.py` finds the one lesson that a message or a failure calls for.
"""
