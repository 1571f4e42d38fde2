"""Have a language model, or a program's own writer, tell a run's story ahead of a cut.

`material.py` is the seam, `model.py` the writer that asks a model, `check.py` holds each line to its steps, and
`writers.py` runs them in the background. The window shows the latest story that a trace has, and waits for none.
"""
