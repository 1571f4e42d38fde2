"""The proxy's server: chat requests go through the loop, and everything else goes past it."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from clew.integrations.http_server import LOOPBACK, is_other_site, listen, names_loopback, server_for
from clew.integrations.proxy import bodies
from clew.integrations.proxy.chat import ChatHandler
from clew.integrations.proxy.routes import CHAT, ChatRoute, Identity, route_of
from clew.integrations.proxy.upstream import Relay, Upstream
from clew.memory import Memory
from clew.store.users import OWNERS, User
from clew.window.policy import Policy

VIEWER = "/clew/"
_OTHER_CHAT_ROUTES = ("/api/generate", "/completions", "generatecontent")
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
        dose: str | None = None,
        *,
        viewer: str | None = None,
        origins: Collection[str] = (),
        user: User = None,
    ) -> None:
        """VIEWER leads to the address `viewer`. `origins` are the web pages that may use the proxy.

        `user` is for the requests that name none.
        """
        self._viewer, self._origins = viewer, {origin.rstrip("/").lower() for origin in origins}
        self.upstream = Upstream(upstream)
        begin = partial(memory.run, policy=policy, archive=archive, coach=coach, dose=dose)
        begin(user=user)  # a bad choice is refused now, and not at every request
        self._chat = ChatHandler(begin, self._whose, self.upstream, window)
        self._traces, self._user, self._archive = memory._shared.traces, user, archive

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._viewer and f"{scope['path']}/".startswith(VIEWER):
            page, query = scope["path"][len(VIEWER) :], scope["query_string"].decode("latin-1")
            await RedirectResponse(f"{self._viewer}/{page}?{query}".removesuffix("?"))(scope, receive, send)
            return
        request = Request(scope, receive)
        route = route_of(scope["path"].rstrip("/"), request.headers)
        refusal = (route or CHAT).refusal
        try:
            response = await self._answer(request, route)
        except ClientDisconnect:
            return
        except bodies.TooLarge:
            limit = bodies.BODY_LIMIT >> 20
            response = refusal(413, "request_too_large", f"a chat request may have {limit} MiB at most")
        except httpx2.HTTPError as error:
            problem = f"no answer from {self.upstream.root} ({str(error) or type(error).__name__}); is it running?"
            logger.warning("%s", problem)
            response = refusal(502, "upstream_unreachable", problem)
        await response(scope, receive, send)

    def _whose(self, who: Identity) -> User:
        if who.user or self._user or self._archive:
            return who.user or self._user
        # A subagent's id follows its session's.
        return OWNERS if who.session and self._is_hooked(who.session.partition(".")[0]) else who.device

    def _is_hooked(self, session: str) -> bool:
        """Whether the owner's hooks record a session, as they do from before its first request."""
        if not self._traces.exists(session):
            return False
        with (trace := self._traces.get(session)).reading():
            return any(step.hooked for step in trace.order)

    async def _answer(self, request: Request, route: ChatRoute | None) -> Response:
        refusal, path = (route or CHAT).refusal, request.scope["path"].rstrip("/")
        # A page that points its own domain at this port would otherwise reach a local model as if it were local.
        if not names_loopback(request.headers.get("host", "localhost")):
            return refusal(403, "host_not_allowed", "this proxy answers to 127.0.0.1 and localhost alone")
        # Any page may post here without asking, and what it posted would be remembered.
        origin = request.headers.get("origin", "").lower()
        if origin not in self._origins and is_other_site(origin, request.headers.get("host", "")):
            return refusal(403, "origin_not_allowed", "a web page may use this proxy only with --allow-origin")
        if request.headers.get("upgrade", "").lower() == "websocket":  # at this status, Codex goes on to HTTP at once
            return refusal(426, "websocket_unsupported", "this proxy speaks HTTP alone")
        if request.method == "POST" and route:
            body = await bodies.read_body(request)
            return await _unless_client_leaves(request, self._chat.answer(route, request, body))
        if request.method == "POST" and path.lower().endswith(_OTHER_CHAT_ROUTES):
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


WORKERS = 10_000  # threads for the loop, made at need: requests that wait for a held run must leave one for the rest
KEEP_ALIVE_SECONDS = 120  # longer than clients keep a connection, so that they never reuse one as it closes


class ProxyServer:
    def __init__(self, proxy: Proxy, port: int) -> None:
        self._socket, self.root = listen(LOOPBACK, port)
        self._proxy, self.url = proxy, f"{self.root}/v1"
        self._uvicorn = server_for(
            proxy, interface="asgi3", lifespan="off", date_header=False, timeout_keep_alive=KEEP_ALIVE_SECONDS
        )

    def serve(self) -> None:
        try:
            from uvloop import run  # in the extra `fast`: a millisecond less for each request, and 14 MB
        except ImportError:
            from asyncio import run  # type: ignore[assignment]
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
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(WORKERS))
        async with self._proxy.upstream.client:
            await self._uvicorn.serve([self._socket])
