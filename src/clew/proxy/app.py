"""Routing: chat requests go through the loop, and everything else goes past it."""

import asyncio
import logging
from collections.abc import Awaitable

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from clew.memory import Memory
from clew.proxy.chat import Chat
from clew.proxy.upstream import Relay, Upstream, names_loopback, refusal
from clew.window.policy import Policy

BODY_LIMIT = 128 * 2**20  # bytes of one chat request: four times what the most generous provider takes
_OTHER_CHAT_ROUTES = ("/responses", "/messages", "/api/chat", "/api/generate", "/completions", "generateContent")
logger = logging.getLogger("clew")


class Proxy:
    """An ASGI application."""

    def __init__(
        self,
        memory: Memory,
        upstream: str,
        window: int | None,
        policy: Policy,
        archive: bool | None = None,
        coach: str | None = None,
    ) -> None:
        self.upstream = Upstream(upstream)
        memory.run(coach=coach)  # a bad choice is refused now, and not at every request
        self._chat = Chat(memory, self.upstream, window, policy, archive, coach)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._route(Request(scope, receive))
        except ClientDisconnect:
            return
        except httpx2.HTTPError as error:
            problem = f"no answer from {self.upstream.root} ({str(error) or type(error).__name__}); is it running?"
            logger.warning("%s", problem)
            response = refusal(502, "upstream_unreachable", problem)
        await response(scope, receive, send)

    async def _route(self, request: Request) -> Response:
        # A page that points its own domain at this port would otherwise reach a local model as if it were local.
        if not names_loopback(request.headers.get("host", "localhost")):
            return refusal(403, "host_not_allowed", "this proxy answers to 127.0.0.1 and localhost alone")
        path = request.scope["path"].rstrip("/")
        if request.method == "POST" and path.endswith("/chat/completions"):
            body = await _body(request)
            if body is None:
                return refusal(413, "request_too_large", f"a chat request may have {BODY_LIMIT >> 20} MiB at most")
            return await _unless_client_leaves(request, self._chat.answer(request, body))
        if request.method == "POST" and path.lower().endswith(tuple(map(str.lower, _OTHER_CHAT_ROUTES))):
            logger.warning("chat on %s passes by with no memory; point the client at /v1/chat/completions", path)
        return Relay(await self.upstream.send(request))


async def _unless_client_leaves(request: Request, answer: Awaitable[Response]) -> Response:
    """Hang up on the model if nobody waits for it, or the client's retry would queue behind its first try."""
    answering = asyncio.ensure_future(answer)
    leaving = asyncio.ensure_future(request.receive())  # the body has been read, so the next news is a disconnect
    try:
        await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not answering.done():
            raise ClientDisconnect
        return answering.result()
    finally:
        answering.cancel()
        leaving.cancel()


async def _body(request: Request) -> bytes | None:
    if int(request.headers.get("content-length", 0)) > BODY_LIMIT:
        return None
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > BODY_LIMIT:
            return None
    return bytes(body)
