"""One Chat Completions request, through the loop."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import httpx2
import msgspec
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import Response

from clew.errors import ClewError, WindowTooSmall
from clew.formats.completions import read_too_long
from clew.memory import Memory
from clew.proxy.events import overheard
from clew.proxy.loaded import LoadedWindows
from clew.proxy.upstream import Relay, Upstream, refusal, whole
from clew.run import Run
from clew.trace.masking import mask
from clew.trace.refs import ID_LIMIT
from clew.window.fallback import after_refusal, task_and_recent
from clew.window.policy import Policy

_ID_HEADERS = ("thread-id", "session-id", "x-session-id", "x-conversation-id", "x-claude-code-session-id")
_ID_METADATA = ("conversation_id", "session_id", "thread_id")
_FALLING_BACK = "memory failed, so a history that is too long is cut to the task and the recent steps: %s"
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

    async def answer(self, request: Request, body: bytes) -> Response:
        fields = _fields(body)
        if fields is None:
            logger.warning("a chat request that is not plain JSON with messages passed by with no memory")
            return Relay(await self._upstream.send(request, body))
        window = await self._window_for(str(fields.get("model")), request.headers.get("authorization"))
        try:
            run, view = await asyncio.to_thread(self._compose, request.headers, fields, window)
            answer, asked_usage = await self._send(request, body, fields, view)
            if answer.is_error and (shorter := await asyncio.to_thread(_shrink, run, fields, view, answer.text)):
                logger.warning("the provider found a request too long, so it was cut further; check --window")
                answer, asked_usage = await self._send(request, body, fields, shorter)
        except WindowTooSmall as error:
            # LiteLLM knows an overflow by these words, and agents that are built on it retry any other error.
            return refusal(400, "context_length_exceeded", f"over the model's maximum context limit: {error}")
        response = await self._deliver(answer, run, asked_usage)
        response.background = BackgroundTask(_safely, run.look_ahead) if run else None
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
        try:
            run = self._memory.run(
                window,
                id=headers.get("x-clew-run") or None,
                model=str(fields["model"]) if "model" in fields else None,
                policy=self._policy,
                archive=self._archive,
                coach=self._coach,
                conversation=_conversation(headers, fields),
            )
            return run, run.compose(fields["messages"], tools=_tools(fields), reply_tokens=_reply_tokens(fields))
        except WindowTooSmall:
            raise
        except Exception as error:  # memory never breaks its host
            logger.warning(_FALLING_BACK, _describe(error))
            return None, task_and_recent(fields["messages"], window, _tools(fields), _reply_tokens(fields))

    async def _send(
        self, request: Request, body: bytes, fields: dict[str, Any], view: Any
    ) -> tuple[httpx2.Response, bool]:
        """The upstream's answer, read if it is an error, and whether Clew asked for usage that the client did not."""
        changes = {} if view == fields["messages"] else {"messages": view}
        options = fields.get("stream_options") or {}
        if changes and fields.get("stream") and self._may_ask_usage and isinstance(options, dict):
            changes |= {} if options.get("include_usage") else {"stream_options": {**options, "include_usage": True}}
        answer = await self._upstream.send(request, _encoded(fields | changes) if changes else body)
        if answer.is_error:
            await answer.aread()
            if "stream_options" in changes and "stream_options" in answer.text:
                self._may_ask_usage = False
                return await self._send(request, body, fields, view)
        return answer, "stream_options" in changes

    async def _deliver(self, answer: httpx2.Response, run: Run | None, asked_usage: bool) -> Response:
        record = partial(_record, run)
        if answer.is_success and "text/event-stream" in answer.headers.get("content-type", ""):
            return Relay(answer, overheard(answer.aiter_bytes(), record, hide_usage=asked_usage))
        await answer.aread()
        if answer.is_success and (completion := _json(answer.content)):
            await record(completion)
        return whole(answer)


def _shrink(run: Run | None, fields: dict[str, Any], view: list[Any], refused: str) -> list[Any] | None:
    """A shorter view, if the provider refused this one for its length."""
    try:
        if run:
            return run.shrink(refused)
    except WindowTooSmall:
        raise
    except Exception as error:  # memory never breaks its host
        logger.warning(_FALLING_BACK, _describe(error))
    complaint = read_too_long(refused)
    return complaint and after_refusal(fields["messages"], view, complaint, _reply_tokens(fields))


async def _record(run: Run | None, completion: Any) -> None:
    if run:
        # Recording takes a millisecond unless it must wait for the run, and so would the trip to a thread.
        await _safely(partial(run.record, completion), in_thread=run.is_busy())


async def _safely(work: Callable[[], None], *, in_thread: bool = True) -> None:
    try:
        if in_thread:
            await asyncio.to_thread(work)
        else:
            work()
    except Exception as error:  # memory never breaks its host
        logger.warning("memory failed, and the provider's answer was passed on as it is: %s", _describe(error))


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, ClewError) else mask(repr(error))


def _json(data: bytes) -> Any:
    try:
        with suppress(msgspec.DecodeError):  # quicker, but it refuses the half characters that some clients send
            return msgspec.json.decode(data)
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def _encoded(value: Any) -> bytes:
    with suppress(UnicodeEncodeError):
        return msgspec.json.encode(value)
    return json.dumps(value).encode()


def _fields(body: bytes) -> dict[str, Any] | None:
    fields = _json(body)
    return fields if isinstance(fields, dict) and isinstance(fields.get("messages"), list) else None


def _tools(fields: dict[str, Any]) -> Any:
    return fields.get("tools") or fields.get("functions")


def _reply_tokens(fields: dict[str, Any]) -> int | None:
    asked = fields.get("max_completion_tokens") or fields.get("max_tokens")
    return asked if isinstance(asked, int) and asked > 0 else None


def _conversation(headers: Mapping[str, str], fields: dict[str, Any]) -> str | None:
    """The client's own id for the conversation, if it sends one."""
    metadata = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
    given = [*map(headers.get, _ID_HEADERS), *map(metadata.get, _ID_METADATA), fields.get("prompt_cache_key")]
    usable = (mask(id.strip()) for id in given if isinstance(id, str) and id.isprintable() and len(id) <= ID_LIMIT)
    return next(filter(None, usable), None)
