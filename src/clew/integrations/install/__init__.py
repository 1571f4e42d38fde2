"""Adding Clew to a coding agent's settings, and removing it. Start at `installation.py`.

Each agent's adapter in `agents/` names its files, and the `settings.py` that go into each.
"""
