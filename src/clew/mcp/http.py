"""Serving MCP over HTTP, to programs and never to web pages."""

import hmac
import ipaddress
import os
import socket

import uvicorn
from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from clew.errors import ClewError

TOKEN = "CLEW_MCP_TOKEN"  # a variable and no option, since other users can read a command line
SHORTEST_TOKEN = 16  # characters; nothing slows down someone who guesses
GRACE_SECONDS = 3  # for calls under way when the server is told to stop


class Listener:
    def __init__(self, server: Server[None], host: str, port: int) -> None:
        """Take the port at once, so that a client may connect from now on. Port 0 takes any free one."""
        token, is_local = os.environ.get(TOKEN, "").strip(), _is_loopback(host)
        if (token or not is_local) and len(token) < SHORTEST_TOKEN:
            need = "is too short" if token else f"is needed to listen on {host}, which other machines can reach"
            raise ClewError(f"${TOKEN} {need}; set it to a secret of {SHORTEST_TOKEN} characters or more")
        family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:
            self._socket = socket.create_server((host, port), family=family)
        except (OSError, OverflowError) as error:
            reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0].rstrip(".")
            raise ClewError(f"cannot listen on {name}:{port}: {reason}; choose another --host or --port") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{name}:{self._socket.getsockname()[1]}/mcp"
        # Only a browser sends an Origin, so none is allowed. Without a token, the Host check stops a page that points
        # its own domain at this port; with one, the server may go by any name.
        security = TransportSecuritySettings(
            validate_host=not token,
            allowed_hosts=[one + end for one in (name, "127.0.0.1", "localhost", "[::1]") for end in ("", ":*")],
            allowed_origins=[],
        )
        app = server.streamable_http_app(stateless_http=True, json_response=True, transport_security=security)
        self._uvicorn = uvicorn.Server(
            uvicorn.Config(
                _guarded(app, token) if token else app,
                ws="none",
                log_config=None,
                log_level="error",
                server_header=False,
                proxy_headers=False,
                timeout_graceful_shutdown=GRACE_SECONDS,
            )
        )

    def serve(self) -> None:
        self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    refusal = PlainTextResponse(f"send `Authorization: Bearer` with ${TOKEN}", 401, {"WWW-Authenticate": "Bearer"})

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        await (app if scope["type"] == "lifespan" or _bears(scope, token) else refusal)(scope, receive, send)

    return guard


def _bears(scope: Scope, token: str) -> bool:
    scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), os.fsencode(token))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
