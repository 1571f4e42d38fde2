"""A pydantic-ai agent that reads the files of the current folder, with Clew as its memory.

pip install 'clew-memory[pydantic-ai]' 'pydantic-ai-slim[openai]'
OPENAI_BASE_URL=... OPENAI_API_KEY=... python examples/with_pydantic_ai.py MODEL "TASK"
"""

import sys
from pathlib import Path

from pydantic_ai import Agent

from clew import Memory
from clew.integrations.pydantic_ai import Clew


def read(name: str) -> str:
    """Read a file of the current folder."""
    files = {file.name: file for file in Path().glob("[!.]*") if file.is_file()}
    return files[name].read_text(errors="replace") if name in files else f"Error: choose from {sorted(files)}"


model, task = sys.argv[1:]
with Memory() as memory:
    agent = Agent(f"openai-chat:{model}", tools=[read], capabilities=[Clew(memory, window=8000)])
    print(agent.run_sync(task).output)
