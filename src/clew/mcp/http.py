"""Serving MCP over HTTP, to programs and never to web pages."""

from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from clew.listening import bears, listen, server_for, token_for

TOKEN = "CLEW_MCP_TOKEN"


class Listener:
    def __init__(self, server: Server[None], host: str, port: int) -> None:
        token = token_for(host, TOKEN)
        self._socket, root = listen(host, port)
        self.url, name = f"{root}/mcp", root.removeprefix("http://").rpartition(":")[0]
        # Only a browser sends an Origin, so none is allowed. Without a token, the Host check stops a page that points
        # its own domain at this port; with one, the server may go by any name.
        security = TransportSecuritySettings(
            validate_host=not token,
            allowed_hosts=[one + end for one in (name, "127.0.0.1", "localhost", "[::1]") for end in ("", ":*")],
            allowed_origins=[],
        )
        app = server.streamable_http_app(stateless_http=True, json_response=True, transport_security=security)
        self._uvicorn = server_for(_guarded(app, token) if token else app)

    def serve(self) -> None:
        self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    refusal = PlainTextResponse(f"send `Authorization: Bearer` with ${TOKEN}", 401, {"WWW-Authenticate": "Bearer"})

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        is_let_in = scope["type"] == "lifespan" or bears(Headers(scope=scope).get("authorization", ""), token)
        await (app if is_let_in else refusal)(scope, receive, send)

    return guard
