"""Memory's tools as an MCP server, over standard input and output or over HTTP."""

import json
import logging
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from mcp import stdio_server, types
from mcp.server import Server, ServerRequestContext
from mcp.server.transport_security import TransportSecuritySettings
from starlette import types as asgi
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from clew.errors import ClewError
from clew.integrations.http_server import HttpServer, bears, is_secret, token_for
from clew.ledger.speakers import block
from clew.memory import Memory
from clew.models.llm import read_prompt
from clew.models.toolbox import ToolReply, Tools
from clew.recall.indexer import POLL_SECONDS
from clew.store.project import holds_home
from clew.store.secrets.masking import mask
from clew.store.users import OWNERS, Scope, named_user
from clew.words import clip

TOKEN = "CLEW_MCP_TOKEN"
AUTHOR_LENGTH = 60  # characters of a client's name
ARGUMENTS_LIMIT = 4 * 2**20  # characters: as many as the SDK takes bytes over HTTP, and four of the largest entries
logger = logging.getLogger("clew")


class McpTool(NamedTuple):
    tool: str  # its name in `Memory.tools`
    title: str
    read_only: bool = False
    idempotent: bool = False
    destructive: bool = False
    writes: bool = False  # to the library


# `ask` and `show` are not read-only: each counts a use of an entry, which `tidy` goes by.
TOOLS = {
    "recall": McpTool("memory_search", "Search memory", read_only=True, idempotent=True),
    "ask": McpTool("memory_ask", "Ask memory"),
    "show": McpTool("memory_read", "Open a ref"),
    "remember": McpTool("memory_remember", "Remember", idempotent=True, writes=True),
    "curate": McpTool("memory_curate", "Change the library", destructive=True, writes=True),
    "browse": McpTool("memory_browse", "Browse the library", read_only=True, idempotent=True),
}


def mcp_server(
    memory: Memory,
    *,
    scope: Scope = OWNERS,
    private: bool = False,
    has_llm: bool = False,
    no_writing: str = "",
    lessons: str = "",
) -> Server[None]:
    """Return a server of memory's tools.

    Args:
        scope: What the requests that name no user may see.
        no_writing: A reason to refuse every write.
        lessons: They join the instructions, which clients put up front.
    """

    @lru_cache
    def tools(author: str, user: str = "") -> Tools:
        own = {tool.name: tool for tool in memory.tools(author, user=user or scope, private=private, ask=True)}
        return Tools(replace(own[offered.tool], name=name) for name, offered in TOOLS.items())

    def answer(author: str, user: str, name: str, arguments: dict[str, Any] | None) -> ToolReply:
        if no_writing and name in TOOLS and TOOLS[name].writes:
            return ToolReply(f"Error: {no_writing}", is_error=True)
        if len(json.dumps(arguments, ensure_ascii=False)) > ARGUMENTS_LIMIT:
            return ToolReply(f"Error: a call may have {ARGUMENTS_LIMIT:,} characters at most; send less", is_error=True)
        try:
            memory.sync_in_background()  # which also makes the background give way
            return tools(author, user).call(name, arguments)
        except ClewError as error:
            return ToolReply(f"Error: {error}", is_error=True)
        except Exception as error:
            logger.exception("the tool %s failed", name)
            return ToolReply(f"Error: Clew failed ({error!r:.300}); go on without it, and tell the user", is_error=True)

    async def list_tools(context: ServerRequestContext[None], _: object) -> types.ListToolsResult:
        schemas = await anyio.to_thread.run_sync(lambda: tools(_author(context)).schemas)
        return types.ListToolsResult(tools=[_described(schema["function"], has_llm) for schema in schemas])

    async def call_tool(context: ServerRequestContext[None], call: types.CallToolRequestParams) -> types.CallToolResult:
        user = named_user(getattr(context.request, "headers", {}))
        text, is_error = await anyio.to_thread.run_sync(answer, _author(context), user, call.name, call.arguments)
        if not is_error and not TOOLS[call.name].writes:
            text = block("note", text)  # the result is recorded as a step, and must not be recalled as a new one
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=is_error)

    async def keep_up() -> None:
        while not await anyio.to_thread.run_sync(memory.sync_in_background):
            await anyio.sleep(POLL_SECONDS)  # a hook may make the store later

    @asynccontextmanager
    async def lifespan(_: Server[None]) -> AsyncIterator[None]:
        async with anyio.create_task_group() as group:
            group.start_soon(keep_up)
            yield
            group.cancel_scope.cancel()

    return Server(
        "clew",
        title="Clew",
        version=version("clew-memory"),
        instructions=f"{read_prompt(__package__, 'mcp_instructions')}\n{lessons}".strip(),
        lifespan=lifespan,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def serve_stdio(server: Server[None]) -> None:
    """Serve until the client closes its end. The SDK sends any stray output to stderr meanwhile."""

    async def serve() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    # Python's own handler would wait for the thread that reads stdin. A write that is cut off is recovered.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    anyio.run(serve)


class McpListener(HttpServer):
    """Serves MCP over HTTP, to programs that have the token, and never to web pages."""

    def __init__(self, server: Server[None], host: str, port: int) -> None:
        self._token, query = token_for(host, TOKEN)
        security = TransportSecuritySettings(validate_host=False, allowed_origins=[])  # only a browser sends an Origin
        self._app = server.streamable_http_app(stateless_http=True, json_response=True, transport_security=security)
        super().__init__(self._guard, host, port, lifespan="on")
        self.url = f"{self.root}/mcp{query}"

    async def _guard(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        fix = f"use the address that `clew mcp` printed, or send `Authorization: Bearer` with its token or ${TOKEN}"
        may_pass = scope["type"] == "lifespan" or self._has_token(Request(scope))
        await (self._app if may_pass else PlainTextResponse(fix, 401, {"WWW-Authenticate": "Bearer"}))(
            scope, receive, send
        )

    def _has_token(self, request: Request) -> bool:
        in_address, in_header = request.query_params.get("token", ""), request.headers.get("authorization", "")
        return is_secret(in_address, self._token) or bears(in_header, self._token)


def _described(function: dict[str, Any], has_llm: bool) -> types.Tool:
    offered = TOOLS[function["name"]]
    hints = types.ToolAnnotations(
        title=offered.title,
        read_only_hint=offered.read_only,
        destructive_hint=offered.destructive,
        idempotent_hint=offered.idempotent,
        open_world_hint=has_llm and function["name"] == "ask",
    )
    return types.Tool(
        name=function["name"],
        title=offered.title,
        description=function["description"],
        input_schema=function["parameters"],
        annotations=hints,
    )


def _author(context: ServerRequestContext[None]) -> str:
    """Return the client's name, with which entries are signed."""
    client = context.session.client_params
    name = "".join(filter(str.isprintable, client.client_info.name)) if client else ""
    return clip(mask(name.strip()), AUTHOR_LENGTH) or "agent"


def why_not_write(home: Path) -> str:
    """Return why no store may be made here, if so. One in the home folder would serve every folder below it."""
    if os.environ.get("CLEW_HOME") or home.exists() or not holds_home(str(home.parent)):
        return ""
    return f"{home.parent} is not a project, so nothing is kept; the user can start you in one, or set $CLEW_HOME"
