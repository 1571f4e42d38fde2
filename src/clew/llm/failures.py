"""What a failed request means: whether to try again, and what to tell the user."""

import re
from contextlib import suppress

import httpx2
from pydantic_ai.exceptions import (
    ModelConnectionError,
    ModelContextWindowExceededError,
    ModelFeatureUnsupportedError,
    ModelHTTPError,
    ModelQuotaExceededError,
)

from clew.errors import ModelUnavailable, ToolsUnsupported, mend_for
from clew.llm.endpoint import KEY
from clew.trace.masking import MASK, mask
from clew.words import clip, squeeze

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


def lacks_tools(error: Exception) -> bool:
    return isinstance(error, ModelFeatureUnsupportedError) or bool(_NO_TOOLS.search(_said(error)))


def may_take_plain(error: Exception) -> bool:
    """Servers word their refusal of a response format in many ways, so any refusal of the request counts."""
    if not isinstance(error, ModelHTTPError) or isinstance(error, ModelContextWindowExceededError):
        return False
    return error.status_code in (400, 422, 501) or bool(_NO_SCHEMA.search(_said(error)))


def wait_before_retry(error: Exception, retries: int) -> float | None:
    """Seconds, or None if another try is no use. A server that is not running should fail at once."""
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
    """As when a server closes a connection that sat idle while a tool ran."""
    dropped = httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError
    return error is not None and (isinstance(error, dropped) or _was_dropped(error.__cause__))


def explain(error: Exception, name: str, key: str, *, tools: bool) -> ModelUnavailable:
    said = one_line(_said(error).replace(key, MASK) if key else _said(error))
    if tools and lacks_tools(error):
        return ToolsUnsupported(
            f"{name} takes no tools ({said}); choose a model that does, or enable them in its server"
        )
    if isinstance(error, ModelContextWindowExceededError):
        return ModelUnavailable(f"the prompt is too long for {name} ({said}); give the model a larger context")
    if isinstance(error, ModelHTTPError):
        mend = mend_for(error.status_code, KEY)
        return ModelUnavailable(f"{name} answered {error.status_code} ({said}); {mend}")
    if isinstance(error, ModelConnectionError):
        return ModelUnavailable(f"cannot reach {name}; start the server or check the URL")
    return ModelUnavailable(f"{name} did not answer as a language model ({said}); check the URL and its protocol")


def one_line(text: str) -> str:
    """A server's or a model's words, fit for a message."""
    return clip("".join(filter(str.isprintable, squeeze(mask(text)))), QUOTED)


def _said(error: Exception) -> str:
    said = error.body if isinstance(error, ModelHTTPError) else error
    for key in ("error", "message"):
        said = said.get(key, said) if isinstance(said, dict) else said
    return str(said or "")
