"""A pydantic-ai model for an endpoint. Each SDK is imported only for its own protocol."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
from pydantic_ai.models import Model

from clew.hosts import is_this_machine
from clew.llm.background import wait_for
from clew.llm.endpoint import Endpoint, missing_extra

TIMEOUT = httpx2.Timeout(None, connect=5)  # seconds; the call's own deadline bounds the rest
CLOSING_SECONDS = 1  # it takes no time, unless the loop is held up
_PLAIN_HEADER = re.compile(r"host|user-agent|accept(-encoding)?|content-(length|type)|anthropic-(beta|version)")
_NO_KEY = "none"  # an SDK that is given no key looks for one in the environment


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
    """The SDKs add what the environment holds for their maker (an organisation, custom headers), wherever they send."""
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
