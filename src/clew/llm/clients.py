"""A pydantic-ai model for an endpoint. Each SDK is imported only for its own protocol."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import parse_qsl

import httpx2
from pydantic_ai.models import Model

from clew.llm.endpoint import Endpoint, missing_extra

TIMEOUT = httpx2.Timeout(None, connect=5)  # seconds; the call's own deadline bounds the rest
_HEADERS = {
    "accept",
    "accept-encoding",
    "anthropic-beta",
    "anthropic-version",
    "content-length",
    "content-type",
    "host",
}
_NO_KEY = "none"  # an SDK that is given no key looks for one in the environment


@asynccontextmanager
async def connected(target: Endpoint | Model) -> AsyncIterator[Model]:
    """A client belongs to one event loop, so each call has its own."""
    if isinstance(target, Model):
        async with target:
            yield target
        return

    async def keep_to_own_headers(request: httpx2.Request) -> None:
        # The SDKs add whatever the environment holds for their maker: an organisation, custom headers, a token.
        for name in set(request.headers) - _HEADERS - {"user-agent"}:
            del request.headers[name]
        if target.key and target.provider == "anthropic":
            request.headers["x-api-key"] = target.key
        elif target.key:
            request.headers["authorization"] = f"Bearer {target.key}"

    async with httpx2.AsyncClient(event_hooks={"request": [] if target.official else [keep_to_own_headers]}) as http:
        try:
            model = _anthropic(target, http) if target.provider == "anthropic" else _openai(target, http)
        except ImportError as error:
            raise missing_extra() from error
        yield model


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
