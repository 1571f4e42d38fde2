"""A LangChain agent that reads the files of the current folder, with Clew as its memory.

pip install 'clew-memory[langchain]' langchain-openai
OPENAI_BASE_URL=... OPENAI_API_KEY=... python examples/with_langchain.py MODEL "TASK"
"""

import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from clew import Memory
from clew.integrations.langchain import Clew


def read(name: str) -> str:
    """Read a file of the current folder."""
    files = {file.name: file for file in Path().glob("[!.]*") if file.is_file()}
    return files[name].read_text(errors="replace") if name in files else f"Error: choose from {sorted(files)}"


model, task = sys.argv[1:]
with Memory() as memory:
    agent = create_agent(ChatOpenAI(model=model), [read], middleware=[Clew(memory, window=8000)])
    print(agent.invoke({"messages": [task]})["messages"][-1].text)
