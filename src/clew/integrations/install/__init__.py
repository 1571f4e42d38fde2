"""Adding Clew to a coding agent's settings, and removing it.

`agents.py` knows each agent's files, `parts.py` edits their text, and `files.py` writes all of them or none.
`promotions.py` writes a promoted lesson's files in the same way.
"""
