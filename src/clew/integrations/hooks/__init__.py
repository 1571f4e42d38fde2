"""Hooks for coding agents. Start at `client.py`, the process that an agent starts for each event.

It hands the event to a process that stays (`resident.py`), or else does the work itself. Either way `responder.py`
answers it, through the agent's adapter in `../agents/`. Whatever the client imports must load quickly.
"""
