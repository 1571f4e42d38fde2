"""An OpenAI Agents SDK agent that reads the files of the current folder, with Clew as its memory.

pip install 'clew-memory[openai-agents]'
OPENAI_BASE_URL=... OPENAI_API_KEY=... python examples/with_openai_agents.py MODEL "TASK"
"""

import sys
from pathlib import Path

from agents import Agent, ModelSettings, RunConfig, Runner, function_tool

from clew import Memory
from clew.integrations.openai_agents import Clew


@function_tool
def read(name: str) -> str:
    """Read a file of the current folder."""
    files = {file.name: file for file in Path().glob("[!.]*") if file.is_file()}
    return files[name].read_text(errors="replace") if name in files else f"Error: choose from {sorted(files)}"


model, task = sys.argv[1:]
with Memory() as memory:
    clew = Clew(memory, window=8000)
    agent = clew.equip(Agent("reader", model=model, tools=[read]))
    settings = ModelSettings(retry=clew.retry)
    config = RunConfig(call_model_input_filter=clew.filter, model_settings=settings, tracing_disabled=True)
    print(Runner.run_sync(agent, task, hooks=clew, run_config=config, max_turns=200).final_output)
