"""Hooks for coding agents. Start at `client.py`, the process that an agent starts for each event.

It hands the event over a socket (`line.py`) to a process that stays (`resident.py`), or else does the work itself.
Either way `payloads.py` reads the event and `answering.py` answers it. Whatever the client imports must load quickly.
"""
