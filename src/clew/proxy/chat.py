"""One chat request: to the loop, to the provider, and back to the client."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import Response

from clew.errors import WindowTooSmall
from clew.formats.source import Object, dig, mapping
from clew.memory import Memory
from clew.proxy.bodies import decoded, encoded, unpacked
from clew.proxy.events import overheard
from clew.proxy.exchange import Exchange, describe
from clew.proxy.identity import Identity, identify
from clew.proxy.loaded import LoadedWindows
from clew.proxy.routes import CHAT, OLLAMA, Route, positive
from clew.proxy.upstream import Relay, Upstream, whole
from clew.run import Run
from clew.window.policy import Policy

logger = logging.getLogger("clew")


class Chat:
    def __init__(
        self,
        memory: Memory,
        upstream: Upstream,
        window: int | None,
        policy: Policy,
        archive: bool | None,
        coach: str | None,
    ) -> None:
        self._memory = memory
        self._upstream = upstream
        self._window = window
        self._policy = policy
        self._archive = archive
        self._coach = coach
        self._loaded = LoadedWindows(upstream)
        self._may_ask_usage = True  # until the upstream refuses the option

    async def answer(self, route: Route, request: Request, body: bytes) -> Response:
        fields = decoded(unpacked(body, request.headers.get("content-encoding", "")))
        if not isinstance(fields, dict) or not isinstance(messages := route.messages(fields), list):
            logger.warning("a chat request that is not JSON with a history passed by with no memory")
            return Relay(await self._upstream.send(request, body))
        if not messages:  # as in a request that only loads a model
            return Relay(await self._upstream.send(request, body))
        held = route.held(fields)
        window = None if held else await self._window_for(route, fields, request.headers.get("authorization"))
        who, exchange = identify(route, request.headers, fields, held), Exchange(route, fields, held, window)
        send = partial(self._send, route, request, body, fields, exchange)
        try:
            await asyncio.to_thread(exchange.compose, partial(self._begin, who, fields, window))
            answer, asked_usage = await send()
            if answer.is_error and await asyncio.to_thread(exchange.mend, answer.text):
                logger.warning("the provider refused a request, so it was cut further and sent again; check --window")
                answer, asked_usage = await send()
        except WindowTooSmall as error:
            if not who.aside:
                return route.refusal(400, "context_length_exceeded", f"{route.too_long}: {error}")
            return Relay(await self._upstream.send(request, body))  # the window was meant for the agent's own work
        response, run = await _deliver(route, answer, exchange, asked_usage), exchange.run
        response.background = BackgroundTask(_safely, run.look_ahead) if run else None
        if run and run.id.isascii():
            response.raw_headers.append((b"x-clew-run", run.id.encode()))
        return response

    async def _window_for(self, route: Route, fields: Object, authorization: str | None) -> int | None:
        model, asked = (
            str(fields.get("model")),
            positive(dig(fields, "options", "num_ctx")) if route is OLLAMA else None,
        )
        loaded = asked or await self._loaded.of(model, authorization)
        if loaded and self._window and self._window > loaded:
            logger.warning("--window is %d, but %s is loaded with %d; using that", self._window, model, loaded)
        elif not loaded and not self._window:
            logger.warning("the window of %s is unknown, so nothing is cut until it overflows; give --window", model)
        return min(filter(None, [self._window, loaded]), default=None)

    def _begin(self, who: Identity, fields: Object, window: int | None) -> Run:
        run = self._memory.run(
            window,
            id=who.run,
            model=str(fields["model"]) if "model" in fields else None,
            policy=self._policy,
            archive=self._archive,
            coach=self._coach,
            conversation=who.conversation,
        )
        return run.aside() if who.aside else run

    async def _send(
        self, route: Route, request: Request, body: bytes, fields: Object, exchange: Exchange
    ) -> tuple[httpx2.Response, bool]:
        """The upstream's answer, read if it is an error, and whether Clew asked for usage that the client did not."""
        changes: Object = {} if exchange.view == exchange.messages else {route.history: exchange.view}
        options = mapping(fields.get("stream_options"))
        if changes and route is CHAT and fields.get("stream") and self._may_ask_usage:
            changes |= {} if options.get("include_usage") else {"stream_options": {**options, "include_usage": True}}
        answer = await self._upstream.send(request, encoded(fields | changes) if changes else body, new=bool(changes))
        if answer.is_error:
            await answer.aread()
            if "stream_options" in changes and "stream_options" in answer.text:
                self._may_ask_usage = False
                return await self._send(route, request, body, fields, exchange)
        return answer, "stream_options" in changes


async def _deliver(route: Route, answer: httpx2.Response, exchange: Exchange, asked_usage: bool) -> Response:
    async def record(response: Any) -> None:
        # Recording takes a millisecond unless it must wait for the run, and so would the trip to a thread.
        if exchange.run:
            await _safely(partial(exchange.record, response), in_thread=exchange.run.is_busy())

    kind = answer.headers.get("content-type", "")
    if answer.is_success and ("event-stream" in kind or "ndjson" in kind or (exchange.streams and not kind)):
        stream, lines = answer.aiter_bytes(), "ndjson" in kind
        return Relay(answer, overheard(stream, route.assembly(), record, lines=lines, hide_usage=asked_usage))
    await answer.aread()
    if answer.is_success and (response := decoded(answer.content)):
        await record(response)
    return whole(answer)


async def _safely(work: Callable[[], None], *, in_thread: bool = True) -> None:
    try:
        if in_thread:
            await asyncio.to_thread(work)
        else:
            work()
    except Exception as error:  # memory never breaks its host
        logger.warning("memory failed, and the provider's answer was passed on as it is: %s", describe(error))
