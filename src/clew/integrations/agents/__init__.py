"""The coding agents that Clew has hooks for. Each has one adapter here, and no other code knows how they differ.

To add one, subclass `agent.Agent`, list it below, and name it in the hook client, which may import nothing.
"""

from clew.integrations.agents.agent import Agent
from clew.integrations.agents.claude_code import ClaudeCode
from clew.integrations.agents.codex import Codex
from clew.integrations.agents.gemini import Gemini

AGENTS: dict[str, Agent] = {agent.name: agent for agent in (ClaudeCode(), Codex(), Gemini())}
