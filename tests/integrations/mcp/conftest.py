from contextlib import ExitStack

import anyio
import pytest
from mcp import Client, Implementation

from clew.integrations.mcp_server import McpListener, mcp_server


@pytest.fixture
def talk(memory):
    """Make calls through the real client, and give their results. By default the server is in this process."""

    def talk(*calls, to=None, **options):
        async def session():
            scout = Implementation(name="scout", version="1")
            async with Client(to or mcp_server(memory), client_info=scout, **options) as client:
                return [await (call(client) if callable(call) else client.call_tool(*call)) for call in calls]

        return anyio.run(session)

    return talk


@pytest.fixture
def listen(memory, monkeypatch):
    """Serve HTTP on a free port of loopback, and give the address."""
    monkeypatch.delenv("CLEW_MCP_TOKEN", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ExitStack() as stack:

        def listen():
            listener = McpListener(mcp_server(memory), "127.0.0.1", 0)
            stack.enter_context(listener.in_background())
            return listener.url

        yield listen
