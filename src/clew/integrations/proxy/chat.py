"""One chat request: sending it, retrying with a shorter view, and asking the same upstream for the run's story."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx2
from msgspec.structs import replace
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import Response

from clew.decoding import Object, mapping
from clew.errors import ModelUnavailable
from clew.exchange import Exchange, safely
from clew.formats.dialects.dialect import Completion, read_too_long
from clew.formats.history_reader import DIALECTS
from clew.formats.messages import read_message
from clew.integrations.proxy.bodies import decoded, encoded, peek, tapped
from clew.integrations.proxy.routes import ANTHROPIC, CHAT, OLLAMA, RESPONSES, ChatRoute, positive
from clew.integrations.proxy.upstream import Relay, Upstream, whole
from clew.memory import Memory
from clew.models.calls import DailyCap, ModelCall, record
from clew.store.trace import now
from clew.window.meter import DEFAULT_METER
from clew.window.written_story import PURPOSE, ModelWriter
from clew.writers import SECONDS, writer_window

_PAUSE = "I will pause here."  # so that roles alternate
_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
# What would shape the reply, or make it one of the agent's own. All else stays, as a cache may depend on it.
_OF_THE_REPLY = ("n", "stop", "stop_sequences", "response_format", "format", "prediction", "background")
_OF_THE_TOOLS = ("tools", "functions", "tool_choice", "function_call", "parallel_tool_calls", "mcp_servers")


@dataclass(frozen=True)
class UpstreamStories:
    """What the story calls of one proxy share."""

    memory: Memory
    upstream: Upstream
    cap: DailyCap
    window: int | None

    @classmethod
    def of(cls, memory: Memory, upstream: Upstream) -> "UpstreamStories":
        return cls(memory, upstream, DailyCap(memory.store), writer_window())

    def writer(self, route: ChatRoute, request: Request, fields: Object, view: Sequence[Any]) -> ModelWriter:
        """Return a writer that speaks as this request did. The caller is on the proxy's event loop."""
        say = partial(self._say, asyncio.get_running_loop(), route, request, fields)
        return ModelWriter(partial(say, ()), self.window, partial(say, view))

    def _say(
        self,
        loop: asyncio.AbstractEventLoop,
        route: ChatRoute,
        request: Request,
        fields: Object,
        prefix: Sequence[Any],
        prompt: str,
        tokens: int,
        user: str,
    ) -> str:
        body, started = story_request(route, fields, prefix, prompt, tokens), time.monotonic()
        estimate = round(DEFAULT_METER.count(encoded(body).decode()))
        self.cap.allow(estimate)
        name = f"{self.upstream.root}#{fields.get('model')}"
        call = ModelCall(
            time=now(), id=uuid.uuid4().hex[:12], purpose=PURPOSE, model=name, outcome="timeout", seconds=0, user=user
        )
        # Until the provider says otherwise, it has most likely read the prompt, and will charge for it.
        call = replace(call, tokens_in=estimate, estimated=True)
        sending = asyncio.run_coroutine_threadsafe(self._send(route, request, body), loop)
        try:
            wait([sending, self.memory.writers.closed], SECONDS, FIRST_COMPLETED)  # type: ignore[arg-type]
            answer = sending.result(0)
            text = read_message(answer.reply).step.text if answer.reply else ""
            call = replace(
                call,
                outcome="ok" if text.strip() else "invalid",
                tokens_in=answer.prompt_tokens or estimate,
                tokens_out=answer.reply_tokens or round(DEFAULT_METER.count(text)),
                tokens_cached=answer.cached_tokens,
                estimated=not (answer.prompt_tokens and answer.reply_tokens),
                prompt=[{"role": "user", "content": prompt}],  # the prefix is in the trace
                reply={"role": "assistant", "content": text},
            )
            return text
        except TimeoutError:
            raise ModelUnavailable(f"{name} did not finish in {SECONDS:g} s") from None
        except CancelledError:
            raise ModelUnavailable("the proxy stopped before it was written") from None
        except httpx2.HTTPError as error:  # its own words might quote the key, or the address's query
            fault = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else type(error).__name__
            call = replace(call, outcome="error", tokens_in=0, estimated=False, reason=f"{name} failed with {fault}")
            raise ModelUnavailable(call.reason) from None
        finally:
            sending.cancel()
            record(self.memory.store, replace(call, seconds=round(time.monotonic() - started, 3)))

    async def _send(self, route: ChatRoute, request: Request, body: Object) -> Completion:
        headers = [(name, value) for name, value in request.headers.raw if b"idempotency" not in name.lower()]
        answer = await self.upstream.send(Request({**request.scope, "headers": headers}), encoded(body), new=True)
        responses: list[Any] = []

        async def keep(response: Any) -> None:
            responses.append(response)

        try:
            answer.raise_for_status()
            if body.get("stream", route is OLLAMA):  # as the agent asked, since some upstreams only stream
                async for _ in tapped(answer.aiter_bytes(), route.assembly(), keep, lines=route is OLLAMA):
                    pass
            else:
                await keep(decoded(await answer.aread()))
        finally:
            await answer.aclose()
        return DIALECTS[route.format].completion(responses[0]) if any(responses) else Completion(None, 0, 0)


def story_request(route: ChatRoute, fields: Object, prefix: Sequence[Any], prompt: str, tokens: int) -> Object:
    """Return the agent's request with the prompt after `prefix`. With no prefix, it has no tools or system prompt."""
    body = {
        name: value for name, value in fields.items() if name not in _OF_THE_REPLY + (() if prefix else _OF_THE_TOOLS)
    }
    if not prefix and route.system in body:
        body[route.system] = "You write briefings."  # some upstreams insist on one
    if body.get("tool_choice") not in ("auto", "none", {"type": "auto"}):
        body.pop("tool_choice", None)
    for name in body.keys() & {"text", "output_config"}:
        body[name] = {key: value for key, value in mapping(body[name]).items() if key != "format"}
    thinking = positive(mapping(body.get("thinking")).get("budget_tokens")) or 0
    body |= {name: tokens + thinking for name in _LIMITS if name in body}
    if route is OLLAMA:
        body["options"] = {**mapping(body.get("options")), "num_predict": tokens}
    needs_pause = prefix and route is not ANTHROPIC and mapping(prefix[-1]).get("role") != "assistant"
    pause = [{"role": "assistant", "content": _PAUSE}] if needs_pause else []
    return body | {route.history: [*prefix, *pause, {"role": "user", "content": prompt}]}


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
