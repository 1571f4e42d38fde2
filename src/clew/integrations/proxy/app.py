"""The proxy's server: chat requests go through the loop, and everything else goes past it."""

import asyncio
import logging
from collections.abc import Awaitable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from clew.decoding import Object, dig
from clew.errors import WindowTooSmall
from clew.exchange import Exchange
from clew.integrations.http_server import LOOPBACK, HttpServer, is_other_site, names_loopback
from clew.integrations.proxy.bodies import TooLarge, read_body
from clew.integrations.proxy.chat import ChatCall, UpstreamStories
from clew.integrations.proxy.routes import CHAT, OLLAMA, ChatRoute, Identity, identify, positive, route_of
from clew.integrations.proxy.upstream import LoadedWindows, Relay, Upstream
from clew.memory import Memory
from clew.run import Run
from clew.store.users import OWNERS, User
from clew.window.policy import Policy
from clew.writers import UPSTREAM, writer_named

VIEWER = "/clew/"
WORKERS = 10_000  # threads for the loop, made at need: requests that wait for a held run must leave one for the rest
KEEP_ALIVE_SECONDS = 120  # longer than clients keep a connection, so that they never reuse one as it closes
_OTHER_CHAT_ROUTES = ("/api/generate", "/completions", "generatecontent")
logger = logging.getLogger("clew")


class ProxyLimits(NamedTuple):
    body: int = 128 * 2**20  # bytes, packed or not: four times what the most generous provider takes
    peek_seconds: float = 5  # for a stream's refusal, which comes at once; after that, pings must reach the client
    fresh_seconds: float = 60  # for a model's window, since its server may be restarted with another


class Proxy:
    """An ASGI application.

    Args:
        viewer: The address to which VIEWER leads.
        origins: The web pages that may use the proxy.
        user: For the requests that name none.
        shadow: Change no request, and record what would have been sent.
    """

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
        writer: str | None = None,
        viewer: str | None = None,
        origins: Collection[str] = (),
        user: User = None,
        shadow: bool = False,
        limits: ProxyLimits = ProxyLimits(),  # noqa: B008 - immutable
    ) -> None:
        self.upstream = Upstream(upstream)
        self._viewer, self._origins = viewer, {origin.rstrip("/").lower() for origin in origins}
        self._traces, self._window, self._user, self._archive = memory.traces, window, user, archive
        self._limits, self._loaded = limits, LoadedWindows(self.upstream, limits.fresh_seconds)
        named = writer_named("off" if shadow else writer)  # in shadow mode, nobody would read a story
        self._stories = UpstreamStories.of(memory, self.upstream) if named == UPSTREAM else None
        own = None if self._stories else memory.writers.chosen(named)
        self._run = partial(memory.run, policy=policy, archive=archive, coach=coach, dose=dose, writer=own or False)
        self._exchange = partial(Exchange, shadow=shadow)
        self._run(user=user)  # a bad choice is refused now, and not at every request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._viewer and f"{scope['path']}/".startswith(VIEWER):
            page, query = scope["path"][len(VIEWER) :], scope["query_string"].decode("latin-1")
            await RedirectResponse(f"{self._viewer}/{page}?{query}".removesuffix("?"))(scope, receive, send)
            return
        request, path = Request(scope, receive), scope["path"].rstrip("/")
        route = route_of(path, request.headers)
        refusal = (route or CHAT).refusal
        try:
            if reason := self._reason_to_refuse(request):
                response = refusal(*reason)
            elif request.method == "POST" and route:
                body, fields = await read_body(request, self._limits.body)
                response = await _unless_client_leaves(request, self._chat(route, request, body, fields))
            else:
                if request.method == "POST" and path.lower().endswith(_OTHER_CHAT_ROUTES):
                    logger.warning(
                        "chat on %s passes by with no memory; point the client at /v1/chat/completions", path
                    )
                response = Relay(await self.upstream.send(request))
        except ClientDisconnect:
            return
        except WindowTooSmall as error:
            response = refusal(400, "context_length_exceeded", f"{(route or CHAT).too_long}: {error}")
        except TooLarge:
            response = refusal(
                413, "request_too_large", f"a chat request may have {self._limits.body >> 20} MiB at most"
            )
        except httpx2.HTTPError as error:
            problem = f"no answer from {self.upstream.root} ({str(error) or type(error).__name__}); is it running?"
            logger.warning("%s", problem)
            response = refusal(502, "upstream_unreachable", problem)
        await response(scope, receive, send)

    def _reason_to_refuse(self, request: Request) -> tuple[int, str, str] | None:
        # A page that points its own domain at this port would otherwise reach a local model as if it were local.
        if not names_loopback(request.headers.get("host", "localhost")):
            return 403, "host_not_allowed", "this proxy answers to 127.0.0.1 and localhost alone"
        # Any page may post here without asking, and what it posted would be remembered.
        origin = request.headers.get("origin", "").lower()
        if origin not in self._origins and is_other_site(origin, request.headers.get("host", "")):
            return 403, "origin_not_allowed", "a web page may use this proxy only with --allow-origin"
        if request.headers.get("upgrade", "").lower() == "websocket":  # at this status, Codex goes on to HTTP at once
            return 426, "websocket_unsupported", "this proxy speaks HTTP alone"
        return None

    async def _chat(self, route: ChatRoute, request: Request, body: bytes, fields: Any) -> Response:
        messages = route.messages(fields) if isinstance(fields, dict) else None
        if not isinstance(messages, list):
            logger.warning("a chat request that is not JSON with a history passed by with no memory")
        if not (isinstance(messages, list) and messages):  # an empty one only loads a model
            return Relay(await self.upstream.send(request, body))
        window = None if route.held(fields) else await self._window_for(route, request, fields)
        who, asked = identify(route, request.headers, fields), route.request(fields, window)
        begin = partial(self._begin, who, asked.model, window)
        # The window was meant for the agent's own work, so a side call that cannot fit still goes out.
        exchange = await asyncio.to_thread(self._exchange, begin, asked, window, strict=not who.aside)
        call = ChatCall(self.upstream, route, request, body, fields, exchange, self._limits.peek_seconds, self._stories)
        return await call.answer()

    async def _window_for(self, route: ChatRoute, request: Request, fields: Object) -> int | None:
        model = str(fields.get("model"))
        asked = positive(dig(fields, "options", "num_ctx")) if route is OLLAMA else None
        loaded = asked or await self._loaded.of(model, request.headers.get("authorization"))
        if loaded and self._window and self._window > loaded:
            logger.warning("--window is %d, but %s is loaded with %d; using that", self._window, model, loaded)
        elif not loaded and not self._window:
            logger.warning("the window of %s is unknown, so nothing is cut until it overflows; give --window", model)
        return min(filter(None, [self._window, loaded]), default=None)

    def _begin(self, who: Identity, model: str | None, window: int | None) -> Run:
        user = who.user or self._user
        if not (user or self._archive):
            user = OWNERS if who.session and self._is_hooked(who.session) else who.device
        run = self._run(window, id=who.run, user=user, model=model, conversation=who.conversation)
        return run.aside() if who.aside else run

    def _is_hooked(self, session: str) -> bool:
        """Return whether the owner's hooks record a session, as they do from before its first request."""
        if not self._traces.exists(session):
            return False
        with (trace := self._traces.get(session)).reading():
            return any(step.hooked for step in trace.order)


class ProxyServer(HttpServer):
    def __init__(self, proxy: Proxy, port: int) -> None:
        super().__init__(proxy, LOOPBACK, port, date_header=False, timeout_keep_alive=KEEP_ALIVE_SECONDS)
        self._proxy, self.url = proxy, f"{self.root}/v1"

    async def _serve(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(WORKERS))
        async with self._proxy.upstream.client:
            await super()._serve()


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
