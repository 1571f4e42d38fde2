"""`clew hook`, as `--help` shows it. `main` goes to the client without loading this."""

from typing import Literal

from clew.hooks.client import serve


def hook(agent: Literal["claude-code", "codex", "gemini"], /) -> None:
    """Answer one hook event of an agent: JSON in on standard input, JSON out. It always exits with 0.

    Args:
        agent: The program that sends the event.
    """
    serve([agent])
