"""Serve MCP over HTTP."""

from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers, QueryParams
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from clew.integrations.http_server import bears, is_secret, listen, server_for, token_for

TOKEN = "CLEW_MCP_TOKEN"


class McpListener:
    def __init__(self, server: Server[None], host: str, port: int) -> None:
        token, query = token_for(host, TOKEN)
        self._socket, root = listen(host, port)
        self.url = f"{root}/mcp{query}"
        security = TransportSecuritySettings(validate_host=False, allowed_origins=[])  # only a browser sends an Origin
        app = server.streamable_http_app(stateless_http=True, json_response=True, transport_security=security)
        self._uvicorn = server_for(_guarded(app, token))

    def serve(self) -> None:
        self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    mend = f"use the address that `clew mcp` printed, or send `Authorization: Bearer` with its token or ${TOKEN}"
    refusal = PlainTextResponse(mend, 401, {"WWW-Authenticate": "Bearer"})

    def has_token(scope: Scope) -> bool:
        in_address = QueryParams(scope["query_string"]).get("token", "")
        return is_secret(in_address, token) or bears(Headers(scope=scope).get("authorization", ""), token)

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        await (app if scope["type"] == "lifespan" or has_token(scope) else refusal)(scope, receive, send)

    return guard
