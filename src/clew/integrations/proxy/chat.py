"""One chat request: to the loop, to the provider, and back to the client."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, NamedTuple

import httpx2
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import Response

from clew.errors import WindowTooSmall
from clew.exchange import Exchange, safely
from clew.formats.dialects.errors import read_too_long
from clew.formats.source import Object, dig, mapping
from clew.integrations.proxy.bodies import decoded, encoded, overheard, peek, unpacked
from clew.integrations.proxy.routes import CHAT, OLLAMA, RESPONSES, ChatRoute, Identity, identify, positive
from clew.integrations.proxy.upstream import LoadedWindows, Relay, Upstream, whole
from clew.run import Run
from clew.store.users import User

logger = logging.getLogger("clew")


class _Sent(NamedTuple):
    answer: httpx2.Response
    error: str
    stream: AsyncIterator[bytes] | None
    asked_usage: bool  # by Clew, and not by the client


class ChatHandler:
    def __init__(
        self, run: Callable[..., Run], whose: Callable[[Identity], User], upstream: Upstream, window: int | None
    ) -> None:
        """`run` is `Memory.run`, with the user's choices. `whose` gives a request's user."""
        self._run, self._whose = run, whose
        self._upstream = upstream
        self._window = window
        self._loaded = LoadedWindows(upstream)
        self._may_ask_usage = True  # until the upstream refuses the option

    async def answer(self, route: ChatRoute, request: Request, body: bytes) -> Response:
        fields = decoded(unpacked(body, request.headers.get("content-encoding", "")))
        if not isinstance(fields, dict) or not isinstance(messages := route.messages(fields), list):
            logger.warning("a chat request that is not JSON with a history passed by with no memory")
            return Relay(await self._upstream.send(request, body))
        if not messages:  # as in a request that only loads a model
            return Relay(await self._upstream.send(request, body))
        authorization, who = request.headers.get("authorization"), identify(route, request.headers, fields)
        window = None if route.held(fields) else await self._window_for(route, fields, authorization)
        asked = route.request(fields, window)
        begin = partial(self._begin, who, asked.model, window)
        try:
            # The window was meant for the agent's own work, so a side call that cannot fit still goes out.
            exchange = await asyncio.to_thread(Exchange, begin, asked, window, strict=not who.aside)
            sent = await self._send_and_mend(route, request, body, fields, exchange)
        except WindowTooSmall as error:
            return route.refusal(400, "context_length_exceeded", f"{route.too_long}: {error}")
        response = await _deliver(route, sent, exchange)
        if run := exchange.run:
            response.background = BackgroundTask(asyncio.to_thread, safely, run.look_ahead)
            response.raw_headers += [(b"x-clew-run", run.id.encode())] if run.id.isascii() else []
        return response

    async def _window_for(self, route: ChatRoute, fields: Object, authorization: str | None) -> int | None:
        model = str(fields.get("model"))
        asked = positive(dig(fields, "options", "num_ctx")) if route is OLLAMA else None
        loaded = asked or await self._loaded.of(model, authorization)
        if loaded and self._window and self._window > loaded:
            logger.warning("--window is %d, but %s is loaded with %d; using that", self._window, model, loaded)
        elif not loaded and not self._window:
            logger.warning("the window of %s is unknown, so nothing is cut until it overflows; give --window", model)
        return min(filter(None, [self._window, loaded]), default=None)

    def _begin(self, who: Identity, model: str | None, window: int | None) -> Run:
        run = self._run(window, id=who.run, user=self._whose(who), model=model, conversation=who.conversation)
        return run.aside() if who.aside else run

    async def _send_and_mend(
        self, route: ChatRoute, request: Request, body: bytes, fields: Object, exchange: Exchange
    ) -> _Sent:
        try:
            sent = await self._send(route, request, body, fields, exchange.view)
            while sent.error and bool(await asyncio.to_thread(exchange.mend, sent.error)):
                mend = "cut further; check --window" if read_too_long(sent.error) else "without its signed thinking"
                logger.warning("the provider refused a request, so it was sent again, %s", mend)
                await sent.answer.aclose()
                sent = await self._send(route, request, body, fields, exchange.view)
        except BaseException:  # as when the client has left
            exchange.hang_up()
            raise
        return sent

    async def _send(self, route: ChatRoute, request: Request, body: bytes, fields: Object, view: list[Any]) -> _Sent:
        changes: Object = {} if view == route.messages(fields) else {route.history: view}
        options = mapping(fields.get("stream_options"))
        if changes and route is CHAT and fields.get("stream") and self._may_ask_usage:
            changes |= {} if options.get("include_usage") else {"stream_options": {**options, "include_usage": True}}
        answer = await self._upstream.send(request, encoded(fields | changes) if changes else body, new=bool(changes))
        try:
            error, stream = await _opened(route, answer, bool(fields.get("stream")))
        except BaseException:  # as when the client has left
            await answer.aclose()
            raise
        if "stream_options" in changes and "stream_options" in error:
            self._may_ask_usage = False
            return await self._send(route, request, body, fields, view)
        return _Sent(answer, error, stream, "stream_options" in changes)


async def _opened(route: ChatRoute, answer: httpx2.Response, streams: bool) -> tuple[str, AsyncIterator[bytes] | None]:
    """An answer's error, if it is one, and its stream, if it has one. Otherwise it is read whole."""
    kind = answer.headers.get("content-type", "")
    if answer.is_success and ("event-stream" in kind or "ndjson" in kind or (streams and not kind)):
        return await peek(answer.aiter_bytes()) if route is RESPONSES else ("", answer.aiter_bytes())
    await answer.aread()
    return answer.text if answer.is_error else "", None


async def _deliver(route: ChatRoute, sent: _Sent, exchange: Exchange) -> Response:
    async def record(response: Any) -> None:
        await asyncio.to_thread(exchange.record, response)  # it may have to wait for the run

    if sent.stream:
        heard = overheard(sent.stream, route.assembly(), record, lines=route is OLLAMA, hide_usage=sent.asked_usage)
        return Relay(sent.answer, heard, exchange.hang_up)
    if sent.answer.is_success and (response := decoded(sent.answer.content)):
        await record(response)
    exchange.hang_up()
    return whole(sent.answer)
