"""Connect to a language model, and say what a failed request means."""

import asyncio
import os
import re
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

import httpx2
from pydantic_ai.exceptions import (
    ModelConnectionError,
    ModelContextWindowExceededError,
    ModelFeatureUnsupportedError,
    ModelHTTPError,
    ModelQuotaExceededError,
)
from pydantic_ai.models import Model

from clew.errors import ModelUnavailable, ToolsUnsupported, fix_for
from clew.hosts import is_this_machine
from clew.models.llm import KEY, Endpoint, missing_extra
from clew.store.secrets.masking import MASK, mask
from clew.words import clip, squeeze

TIMEOUT = httpx2.Timeout(None, connect=5)  # seconds; the call's own deadline bounds the rest
CLOSING_SECONDS = 1  # it takes no time, unless the loop is held up
_PLAIN_HEADER = re.compile(r"host|user-agent|accept(-encoding)?|content-(length|type)|anthropic-(beta|version)")
_NO_KEY = "none"  # an SDK that is given no key looks for one in the environment
RETRIES = 3
FIRST_WAIT = 0.5  # seconds, doubled each time; what the providers' own SDKs wait
QUOTED = 240  # characters of a server's complaint
_NO_TOOLS = re.compile(
    r"(not|n't|no endpoints found that) support\w* (tool|function)"  # Ollama, OpenRouter
    r"|(tool|function)[\w '\"`]{0,30}(not |un)supported"
    r"|(unsupported|unknown|unrecognized)[\w ]{0,30}:? \W?tool"
    r"|--enable-auto-tool-choice|--jinja",  # vLLM, llama.cpp
    re.IGNORECASE,
)
_NO_SCHEMA = re.compile(r"response_format|schema|grammar", re.IGNORECASE)
T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since a fork leaves the thread behind
_starting = threading.Lock()


def wait_for(work: Coroutine[Any, Any, T], seconds: float, until: Future[Any] | None = None) -> T:
    """Return the result, or cancel the work and raise TimeoutError: in time, or once `until` is done."""
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        wait([future, until] if until else [future], min(seconds, threading.TIMEOUT_MAX), FIRST_COMPLETED)
        return future.result(0)
    finally:
        future.cancel()


def _loop() -> asyncio.AbstractEventLoop:
    """Return the loop that all requests run on, in a thread of its own: the caller's may be running one already.

    One serves all calls, as a client's connections are tied to their loop.
    """
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="clew-llm", daemon=True).start()
        return _loops[os.getpid()]


@contextmanager
def connected(target: Endpoint | Model) -> Iterator[Model]:
    if isinstance(target, Model):
        yield target
        return
    http = httpx2.AsyncClient(
        event_hooks={"request": [] if target.official else [partial(_own_headers, target)]},
        transport=httpx2.AsyncHTTPTransport() if is_this_machine(urlsplit(target.url).hostname or "") else None,
    )
    try:
        model = _anthropic(target, http) if target.provider == "anthropic" else _openai(target, http)
    except ImportError as error:
        raise missing_extra() from error
    try:
        yield model
    finally:
        with suppress(TimeoutError):
            wait_for(http.aclose(), CLOSING_SECONDS)


async def _own_headers(endpoint: Endpoint, request: httpx2.Request) -> None:
    """Remove what the SDKs add from the environment for their maker, such as an organisation, wherever they send."""
    for name in [name for name in request.headers if not _PLAIN_HEADER.fullmatch(name)]:
        del request.headers[name]
    if endpoint.key:
        request.headers["authorization"] = f"Bearer {endpoint.key}"
        if endpoint.provider == "anthropic":  # some of its protocol's servers know only this one
            request.headers["x-api-key"] = endpoint.key


def _openai(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile, openai_model_profile
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    client = AsyncOpenAI(**_options(endpoint, http))
    if endpoint.official:  # its newer models reason and use tools together only over Responses
        settings = OpenAIResponsesModelSettings(openai_store=False)
        return OpenAIResponsesModel(endpoint.model, provider=OpenAIProvider(openai_client=client), settings=settings)
    # Ollama ignores the newer name for the limit on a reply, and OpenAI's reasoning models refuse the older.
    reasons = openai_model_profile(endpoint.model).get("openai_supports_reasoning") is True
    profile = OpenAIModelProfile(supports_json_schema_output=True, openai_chat_supports_max_completion_tokens=reasons)
    provider = OpenAICompatibleProvider("compatible", openai_client=client, profile=profile)
    return OpenAIChatModel(endpoint.model, provider=provider)


def _anthropic(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(**_options(endpoint, http))
    return AnthropicModel(endpoint.model, provider=AnthropicProvider(anthropic_client=client))


def _options(endpoint: Endpoint, http: httpx2.AsyncClient) -> dict[str, Any]:
    return {
        "base_url": endpoint.url,
        "default_query": dict(parse_qsl(endpoint.query)),
        "api_key": endpoint.key or _NO_KEY,
        "http_client": http,
        "timeout": TIMEOUT,
        "max_retries": 0,  # Clew retries, so that each try is recorded and keeps to the deadline
    }


def may_take_plain(error: Exception) -> bool:
    """Return whether the server may have refused the response format. It has many ways to say so, so any counts."""
    if not isinstance(error, ModelHTTPError) or isinstance(error, ModelContextWindowExceededError):
        return False
    return error.status_code in (400, 422, 501) or bool(_NO_SCHEMA.search(_said(error)))


def wait_before_retry(error: Exception, retries: int) -> float | None:
    """Return the seconds to wait, or None if another try is no use, as when the server is not running."""
    if retries >= RETRIES or isinstance(error, ModelQuotaExceededError):
        return None
    backoff = FIRST_WAIT * 2.0**retries
    if not isinstance(error, ModelHTTPError):
        return backoff if _was_dropped(error) else None
    if error.status_code not in (408, 429) and error.status_code < 500:
        return None
    with suppress(KeyError, ValueError):
        return max(0.0, float((error.headers or {})["retry-after"]))
    return backoff


def _was_dropped(error: BaseException | None) -> bool:
    """Return whether the connection was lost, as when a server closes one that sat idle while a tool ran."""
    dropped = httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError
    return error is not None and (isinstance(error, dropped) or _was_dropped(error.__cause__))


def explain(error: Exception, name: str, key: str, *, tools: bool) -> ModelUnavailable:
    said = one_line(_said(error).replace(key, MASK) if key else _said(error))
    if tools and (isinstance(error, ModelFeatureUnsupportedError) or _NO_TOOLS.search(_said(error))):
        return ToolsUnsupported(
            f"{name} takes no tools ({said}); choose a model that does, or enable them in its server"
        )
    if isinstance(error, ModelContextWindowExceededError):
        return ModelUnavailable(f"the prompt is too long for {name} ({said}); give the model a larger context")
    if isinstance(error, ModelHTTPError):
        fix = fix_for(error.status_code, KEY)
        return ModelUnavailable(f"{name} answered {error.status_code} ({said}); {fix}")
    if isinstance(error, ModelConnectionError):
        return ModelUnavailable(f"cannot reach {name}; start the server or check the URL")
    return ModelUnavailable(f"{name} did not answer as a language model ({said}); check the URL and its protocol")


def one_line(text: str) -> str:
    """Return a server's or a model's words, fit for a message."""
    return clip("".join(filter(str.isprintable, squeeze(mask(text)))), QUOTED)


def _said(error: Exception) -> str:
    said = error.body if isinstance(error, ModelHTTPError) else error
    for key in ("error", "message"):
        said = said.get(key, said) if isinstance(said, dict) else said
    return str(said or "")
