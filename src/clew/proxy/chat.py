"""One Chat Completions request, through the loop."""

import json
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import httpx2
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from clew.errors import ClewError, WindowTooSmall
from clew.memory import Memory
from clew.proxy.events import overheard
from clew.proxy.loaded import LoadedWindows
from clew.proxy.upstream import Relay, Upstream, refusal, whole
from clew.run import Run
from clew.trace.masking import mask
from clew.trace.refs import ID_LIMIT
from clew.window.fallback import task_and_recent
from clew.window.policy import Policy

_ID_HEADERS = ("thread-id", "session-id", "x-session-id", "x-conversation-id", "x-claude-code-session-id")
_ID_METADATA = ("conversation_id", "session_id", "thread_id")
T = TypeVar("T")
logger = logging.getLogger("clew")


class Chat:
    def __init__(self, memory: Memory, upstream: Upstream, window: int | None, policy: Policy) -> None:
        self._memory = memory
        self._upstream = upstream
        self._window = window
        self._policy = policy
        self._loaded = LoadedWindows(upstream)
        self._may_ask_usage = True  # until the upstream refuses the option

    async def answer(self, request: Request, body: bytes) -> Response:
        fields = _fields(body)
        if fields is None:
            logger.warning("a chat request that is not plain JSON with messages passed by with no memory")
            return Relay(await self._upstream.send(request, body))
        window = await self._window_for(str(fields.get("model")), request.headers.get("authorization"))
        try:
            run, view = await run_in_threadpool(self._compose, request.headers, fields, window)
        except WindowTooSmall as error:
            return refusal(400, "context_length_exceeded", str(error))
        answer, asked_usage = await self._send(request, body, fields, view)
        if run and answer.is_error and (shorter := await _safely(run.shrink, answer.text)):
            logger.warning("run %s: the provider found the request too long, so it was cut further", run.id)
            answer, asked_usage = await self._send(request, body, fields, shorter)
        response = await self._deliver(answer, run, asked_usage)
        if run and run.id.isascii():
            response.raw_headers.append((b"x-clew-run", run.id.encode()))
        return response

    async def _window_for(self, model: str, authorization: str | None) -> int | None:
        loaded = await self._loaded.of(model, authorization)
        if loaded and self._window and self._window > loaded:
            logger.warning("--window is %d, but %s is loaded with %d; using that", self._window, model, loaded)
        elif not loaded and not self._window:
            logger.warning("the window of %s is unknown, so nothing is cut until it overflows; give --window", model)
        return min(filter(None, [self._window, loaded]), default=None)

    def _compose(
        self, headers: Mapping[str, str], fields: dict[str, Any], window: int | None
    ) -> tuple[Run | None, Any]:
        messages, tools = fields["messages"], fields.get("tools") or fields.get("functions")
        asked = fields.get("max_completion_tokens") or fields.get("max_tokens")
        reply_tokens = asked if isinstance(asked, int) and asked > 0 else None
        try:
            run = self._memory.run(
                window,
                id=headers.get("x-clew-run") or None,
                model=str(fields["model"]) if "model" in fields else None,
                policy=self._policy,
                conversation=_conversation(headers, fields),
            )
            return run, run.compose(messages, tools=tools, reply_tokens=reply_tokens)
        except WindowTooSmall:
            raise
        except Exception as error:  # memory never breaks its host
            logger.warning("memory failed, so only the task and the recent steps are sent: %s", _describe(error))
            return None, task_and_recent(messages, window, tools, reply_tokens)

    async def _send(
        self, request: Request, body: bytes, fields: dict[str, Any], view: Any
    ) -> tuple[httpx2.Response, bool]:
        """The upstream's answer, read if it is an error, and whether Clew asked for usage that the client did not."""
        changes = {} if view == fields["messages"] else {"messages": view}
        options = fields.get("stream_options") or {}
        if changes and fields.get("stream") and self._may_ask_usage and isinstance(options, dict):
            changes |= {} if options.get("include_usage") else {"stream_options": {**options, "include_usage": True}}
        answer = await self._upstream.send(request, json.dumps(fields | changes).encode() if changes else body)
        if answer.is_error:
            await answer.aread()
            if "stream_options" in changes and "stream_options" in answer.text:
                self._may_ask_usage = False
                return await self._send(request, body, fields, view)
        return answer, "stream_options" in changes

    async def _deliver(self, answer: httpx2.Response, run: Run | None, asked_usage: bool) -> Response:
        async def record(completion: Any) -> None:
            if run:
                await _safely(run.record, completion)

        if answer.is_success and "text/event-stream" in answer.headers.get("content-type", ""):
            return Relay(answer, overheard(answer.aiter_bytes(), record, hide_usage=asked_usage))
        await answer.aread()
        if answer.is_success and (completion := _json(answer.content)):
            await record(completion)
        return whole(answer)


async def _safely(action: Callable[[Any], T], argument: Any) -> T | None:
    try:
        return await run_in_threadpool(partial(action, argument))
    except Exception as error:  # memory never breaks its host
        logger.warning("memory failed, and the provider's answer was passed on as it is: %s", _describe(error))
        return None


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, ClewError) else mask(repr(error))


def _json(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def _fields(body: bytes) -> dict[str, Any] | None:
    fields = _json(body)
    return fields if isinstance(fields, dict) and isinstance(fields.get("messages"), list) else None


def _conversation(headers: Mapping[str, str], fields: dict[str, Any]) -> str | None:
    """The client's own id for the conversation, if it sends one."""
    metadata = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
    given = [*map(headers.get, _ID_HEADERS), *map(metadata.get, _ID_METADATA), fields.get("prompt_cache_key")]
    usable = (mask(id.strip()) for id in given if isinstance(id, str) and id.isprintable() and len(id) <= ID_LIMIT)
    return next(filter(None, usable), None)
