"""Ports, tokens and origins, for every entry point that serves HTTP."""

import hmac
import ipaddress
import os
import secrets
import socket
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from clew.errors import ClewError

if TYPE_CHECKING:
    import uvicorn


LOOPBACK = "127.0.0.1"
SHORTEST_TOKEN = 16  # characters; nothing slows down someone who guesses
GRACE_SECONDS = 3  # for answers under way when a server is told to stop


def listen(host: str, port: int, option: str = "--port") -> tuple[socket.socket, str]:
    """Take the port at once, so that a client may connect from now on, and give its address. Port 0 takes any."""
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        taken = socket.create_server((host, port), family=family, backlog=512)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0].rstrip(".")
        where, mend = (f"port {port}", f"with {option}") if host == LOOPBACK else (f"{name}:{port}", "--host or --port")
        raise ClewError(f"cannot listen on {where}: {reason}; choose another {mend}") from error
    taken.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return taken, f"http://{name}:{taken.getsockname()[1]}"


def server_for(app: Any, **options: Any) -> "uvicorn.Server":
    import uvicorn

    quiet: dict[str, Any] = {"ws": "none", "log_config": None, "log_level": "error", "server_header": False}
    return uvicorn.Server(
        uvicorn.Config(app, proxy_headers=False, timeout_graceful_shutdown=GRACE_SECONDS, **quiet, **options)
    )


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
    """A page that points its own domain at a local port still sends that domain."""
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname)
    except ValueError:
        return False


def is_other_site(origin: str, host_header: str) -> bool:
    """Whether a request's Origin is a web page's from elsewhere. A desktop program's has a scheme of its own."""
    scheme, _, host = origin.lower().partition("://")
    return scheme == "null" or (scheme in ("http", "https") and host != host_header.lower())
