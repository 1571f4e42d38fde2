"""Ports, tokens and origins, for every entry point that serves HTTP."""

import hmac
import ipaddress
import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import uvicorn

from clew.errors import ClewError

try:
    from uvloop import run  # in the extra `fast`: a millisecond less for each request, and 14 MB
except ImportError:
    from asyncio import run  # type: ignore[assignment]

LOOPBACK = "127.0.0.1"
SHORTEST_TOKEN = 16  # characters; nothing slows down someone who guesses
GRACE_SECONDS = 3  # for answers under way when a server is told to stop
_OPTIONS: dict[str, Any] = {
    "interface": "asgi3",
    "lifespan": "off",
    "ws": "none",
    "log_config": None,
    "log_level": "error",
    "server_header": False,
    "proxy_headers": False,
    "timeout_graceful_shutdown": GRACE_SECONDS,
}


class HttpServer:
    """Serves an ASGI application. It takes its port at once, so a client may connect from now on; 0 takes any."""

    def __init__(self, app: Any, host: str, port: int, port_option: str = "--port", **options: Any) -> None:
        family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=512)
        except (OSError, OverflowError) as error:
            reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0].rstrip(".")
            where = f"port {port}" if host == LOOPBACK else f"{name}:{port}"
            fix = f"with {port_option}" if host == LOOPBACK else "--host or --port"
            raise ClewError(f"cannot listen on {where}: {reason}; choose another {fix}") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.root = f"http://{name}:{self._socket.getsockname()[1]}"
        self._uvicorn = uvicorn.Server(uvicorn.Config(app, **_OPTIONS | options))

    def serve(self) -> None:
        run(self._serve())

    @contextmanager
    def in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self.serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._uvicorn.should_exit = True
            thread.join()

    async def _serve(self) -> None:
        await self._uvicorn.serve([self._socket])


def token_for(host: str, variable: str) -> tuple[str, str]:
    """Return the token that a server asks for, and the query that hands it to the user in the printed address.

    It is made up unless the variable has one, which is then never printed. Beyond loopback the variable must be set.
    It is no option, since other accounts can read a command line.
    """
    token = os.environ.get(variable, "").strip()
    if not token and is_loopback(host):
        return (token := secrets.token_hex(16)), f"?token={token}"
    if len(token) < SHORTEST_TOKEN:
        need = "is too short" if token else f"is needed to listen on {host}, which other machines can reach"
        raise ClewError(f"${variable} {need}; set it to a secret of {SHORTEST_TOKEN} characters or more")
    return token, ""


def bears(authorization: str, token: str) -> bool:
    scheme, _, given = authorization.partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), os.fsencode(token))


def is_secret(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.strip().encode(errors="replace"), secret.encode(errors="replace"))


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def names_loopback(host_header: str) -> bool:
    """Return whether a request is meant for this machine. A page that points its domain here still sends that."""
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname)
    except ValueError:
        return False


def is_other_site(origin: str, host_header: str) -> bool:
    """Return whether a request's Origin is a web page's from elsewhere. A desktop program has a scheme of its own."""
    scheme, _, host = origin.lower().partition("://")
    return scheme == "null" or (scheme in ("http", "https") and host != host_header.lower())
