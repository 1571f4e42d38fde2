"""A LangGraph graph that reads the files of the current folder, with Clew as its memory.

pip install 'clew-memory[langchain]' langchain-openai
OPENAI_BASE_URL=... OPENAI_API_KEY=... python examples/with_langgraph.py MODEL "TASK"
"""

import sys
from pathlib import Path

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from clew import Memory
from clew.integrations.langchain import Clew


def read(name: str) -> str:
    """Read a file of the current folder."""
    files = {file.name: file for file in Path().glob("[!.]*") if file.is_file()}
    return files[name].read_text(errors="replace") if name in files else f"Error: choose from {sorted(files)}"


model, task = sys.argv[1:]
with Memory() as memory:
    clew = Clew(memory, window=8000)
    tools = [read, *clew.tools]
    chat = clew.wrap(ChatOpenAI(model=model).bind_tools(tools))

    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [chat.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools, wrap_tool_call=clew.wrap_tool_call))  # the coach sees each call first
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    print(graph.compile().invoke({"messages": [task]})["messages"][-1].text)
