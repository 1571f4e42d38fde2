"""One chat request: to the provider, again if a shorter view can fix a refusal, and back to the client."""

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import httpx2
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import Response

from clew.decoding import Object, mapping
from clew.exchange import Exchange, safely
from clew.formats.dialects.dialect import read_too_long
from clew.integrations.proxy.bodies import decoded, encoded, peek, tapped
from clew.integrations.proxy.routes import CHAT, OLLAMA, RESPONSES, ChatRoute
from clew.integrations.proxy.story import UpstreamStories
from clew.integrations.proxy.upstream import Relay, Upstream, whole

logger = logging.getLogger("clew")


@dataclass(frozen=True)
class ChatCall:
    upstream: Upstream
    route: ChatRoute
    request: Request
    body: bytes
    fields: Object
    exchange: Exchange
    peek_seconds: float
    stories: UpstreamStories | None = None  # if the upstream is to write them

    async def answer(self) -> Response:
        exchange = self.exchange
        try:
            answer, error, stream = await self._send()
            while error and bool(await asyncio.to_thread(exchange.fix, error)):
                how = "cut further; check --window" if read_too_long(error) else "without its signed thinking"
                logger.warning("the provider refused a request, so it was sent again, %s", how)
                await answer.aclose()
                answer, error, stream = await self._send()
        except BaseException:  # as when the client has left
            exchange.hang_up()
            raise
        if not stream:
            if answer.is_success and (completion := decoded(answer.content)):
                await self._record(completion)
            exchange.hang_up()
        response = Relay(answer, stream, exchange.hang_up) if stream else whole(answer)
        if run := exchange.run:
            # Only now has the provider cached the request, on which the story's own is built.
            stories = self.stories if answer.is_success else None
            writer = stories.writer(self.route, self.request, self.fields, exchange.view) if stories else None
            response.background = BackgroundTask(asyncio.to_thread, safely, run.look_ahead, writer)
            response.raw_headers += [(b"x-clew-run", run.id.encode())] if run.id.isascii() else []
        return response

    async def _send(self) -> tuple[httpx2.Response, str, AsyncIterator[bytes] | None]:
        """Send the view. Return the answer; its error, if it is one; and its stream, unless it was read whole."""
        route, fields, view = self.route, self.fields, self.exchange.view
        changes: Object = {} if view == route.messages(fields) else {route.history: view}
        options = mapping(fields.get("stream_options"))
        may_ask = route is CHAT and fields.get("stream") and self.upstream.reports_usage
        if asks_usage := bool(changes and may_ask and not options.get("include_usage")):
            changes["stream_options"] = {**options, "include_usage": True}
        body = encoded(fields | changes) if changes else self.body
        answer = await self.upstream.send(self.request, body, new=bool(changes))
        try:
            error, stream = await self._open(answer)
        except BaseException:
            await answer.aclose()
            raise
        if asks_usage and "stream_options" in error:
            self.upstream.reports_usage = False
            return await self._send()
        if stream:
            stream = tapped(stream, route.assembly(), self._record, lines=route is OLLAMA, hide_usage=asks_usage)
        return answer, error, stream

    async def _open(self, answer: httpx2.Response) -> tuple[str, AsyncIterator[bytes] | None]:
        kind = answer.headers.get("content-type", "")
        if answer.is_success and (
            "event-stream" in kind or "ndjson" in kind or (self.fields.get("stream") and not kind)
        ):
            stream = answer.aiter_bytes()
            return await peek(stream, self.peek_seconds) if self.route is RESPONSES else ("", stream)
        await answer.aread()
        return answer.text if answer.is_error else "", None

    async def _record(self, completion: Any) -> None:
        await asyncio.to_thread(self.exchange.record, completion)  # it may have to wait for the run
