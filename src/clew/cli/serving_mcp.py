"""`clew mcp`."""

import os
import sys

from clew.cli.options import Flag, UserId
from clew.errors import ClewError
from clew.mcp.server import mcp_server, serve_stdio
from clew.memory import Memory
from clew.trace.locating import holds_home
from clew.trace.settings import OFF
from clew.trace.store import find_store
from clew.trace.users import OWNERS, scope_of_tools

PORT = 2540  # next to the proxy's


def mcp(
    *,
    http: Flag = False,
    host: str | None = None,
    port: int | None = None,
    private: Flag = False,
    user_id: UserId = None,
    archive: Flag = False,
    llm: str = OFF,
    model: str | None = None,
    dose: str | None = None,
) -> None:
    """Serve memory as MCP tools, over standard input and output unless you ask for HTTP.

    Args:
        http: Serve streamable HTTP at /mcp, to clients with the token that it prints, or $CLEW_MCP_TOKEN.
        host: The address to listen on: 127.0.0.1 by default. Beyond loopback, $CLEW_MCP_TOKEN must be set.
        port: The port to listen on: 2540 by default.
        private: Keep what the agent adds out of git until you share it.
        archive: Over HTTP, take callers that name no user for you. Otherwise they see the shared library alone.
        llm: A language model for `ask`. $CLEW_LLM is not used, since the caller is a model and can read the evidence.
        model: The client's model, whose measured dose of lessons then joins the server's instructions.
        dose: A dose to give in place of that: `curated` or `full`.
    """
    if not http and (host, port) != (None, None):
        raise ClewError("--host and --port are for HTTP; add --http")
    if has_llm := llm.strip().lower() not in ("", OFF):
        from clew.llm.endpoint import parse_spec

        parse_spec(llm.strip())  # a bad one is refused now, and not at some later question
    with Memory(llm=llm) as memory:
        scope = scope_of_tools(user_id, archive, private=private) if http or user_id is not None or archive else OWNERS
        # Only if asked for, or hooks would double them.
        lessons = memory.guidance(user=scope, model=model, dose=dose) if model or dose else ""
        server = mcp_server(
            memory, scope=scope, private=private, has_llm=has_llm, no_writing=_outside_any_project(), lessons=lessons
        )
        if http:
            from clew.mcp.http import Listener

            listener = Listener(server, host or "127.0.0.1", PORT if port is None else port)
            print(f"Serving {find_store().home} at {listener.url}", flush=True)
            listener.serve()
        else:
            if sys.stdin.isatty():
                print("Waiting for an MCP client; Ctrl-D ends. `clew install AGENT` sets one up.", file=sys.stderr)
            serve_stdio(server)


def _outside_any_project() -> str:
    """A client may start its servers in the home folder. A store made there would serve every folder below it."""
    store = find_store().home
    if os.environ.get("CLEW_HOME") or store.exists() or not holds_home(str(store.parent)):
        return ""
    return f"{store.parent} is not a project, so nothing is kept; the user can start you in one, or set $CLEW_HOME"
