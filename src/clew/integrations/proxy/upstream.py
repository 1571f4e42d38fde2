"""The provider behind the proxy: passing traffic to and from it, and asking what window a model has."""

import logging
import time
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any

import httpx2
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from clew.errors import ClewError
from clew.hosts import is_this_machine
from clew.integrations.proxy.bodies import batched, decoded
from clew.integrations.proxy.routes import positive

CONNECT_SECONDS = 30  # there is no other limit: a local model may think for an hour, and the client has its own
KEPT_SECONDS = 3600  # for a model's window, should the server stop answering; keys may change at every request
ASK_SECONDS = 3
LOAD_SECONDS = 300  # for Ollama to read a large model from disk
_PER_CONNECTION = set(b"connection keep-alive transfer-encoding te trailer upgrade host expect".split())
_OF_THE_BODY = {b"content-length", b"content-encoding"}
logger = logging.getLogger("clew")


class Upstream:
    def __init__(self, url: str) -> None:
        try:
            parts = httpx2.URL(url)
        except httpx2.InvalidURL:
            parts = httpx2.URL()
        if parts.scheme not in ("http", "https") or not parts.host or parts.userinfo or (parts.port or 0) > 65535:
            raise ClewError("the upstream must be a URL like http://127.0.0.1:11434/v1, with no password in it")
        self.reports_usage = True  # in a stream, when it is asked to; until it refuses the option
        self._query = parts.query
        self._base = str(parts.copy_with(query=None, fragment=None)).rstrip("/")
        self.root = self._base.removesuffix("/v1")
        if not parts.path.strip("/"):
            self._base += "/v1"
        self.client = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64),
            trust_env=not is_this_machine(parts.host),
        )

    def url(self, path: str, query: bytes, *, anthropic: bool = False) -> str:
        """Return where a path leads. `/v1` is the upstream's base URL; other paths, like `/api`, are beside it.

        Anthropic's base URLs stop short of `/v1`, so for its clients the upstream may be given either way.
        """
        in_api = path.startswith(("/v1/", "/chat/completions", "/responses")) and not anthropic
        url = self._base + path.removeprefix("/v1") if in_api else self.root + path
        query = b"&".join(filter(None, [self._query, query]))
        return f"{url}?{query.decode('latin-1')}" if query else url

    async def send(self, request: Request, body: bytes | None = None, *, new: bool = False) -> httpx2.Response:
        """Forward a request. With a `body` that Clew has read or made `new`, it asks for an answer that it can read."""
        own = {b"content-length", b"accept-encoding"} if body is not None else set()
        headers = _end_to_end(
            request.headers.raw, {b"x-clew-run", b"x-clew-user", *own, *(_OF_THE_BODY if new else ())}
        )
        path, query = request.scope["raw_path"].decode("latin-1"), request.scope["query_string"]
        has_body = "content-length" in request.headers or "transfer-encoding" in request.headers
        outgoing = httpx2.Request(
            request.method,
            self.url(path, query, anthropic="anthropic-version" in request.headers),
            headers=[*headers, (b"accept-encoding", b"identity")] if own else headers,
            content=request.stream() if body is None and has_body else body,
            extensions={"timeout": self.client.timeout.as_dict()},
        )
        return await self.client.send(outgoing, stream=True)


class Relay(StreamingResponse):
    """An upstream's answer on its way to the client. If either side leaves, the other is hung up on."""

    def __init__(
        self,
        answer: httpx2.Response,
        unpacked: AsyncIterator[bytes] | None = None,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_end = on_end
        self._body = batched(unpacked or answer.aiter_raw())
        super().__init__(self._body, answer.status_code)
        self.raw_headers = _end_to_end(answer.headers.raw, _OF_THE_BODY if unpacked else ())
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except httpx2.HTTPError as error:
            # Returning with the response unfinished drops the connection, as the client would have seen without Clew.
            logger.warning("the upstream broke off its answer: %s", str(error) or type(error).__name__)
        finally:
            self._on_end()
            await self._body.aclose()
            await self._answer.aclose()


def whole(answer: httpx2.Response) -> Response:
    """Return the response for an answer that has been read."""
    response = Response(answer.content, answer.status_code)
    response.raw_headers += _end_to_end(answer.headers.raw, _OF_THE_BODY)
    return response


def _end_to_end(headers: list[tuple[bytes, bytes]], dropped: Collection[bytes]) -> list[tuple[bytes, bytes]]:
    lowered = [(name.lower(), value) for name, value in headers]
    return [(name, value) for name, value in lowered if name not in _PER_CONNECTION and name not in dropped]


class LoadedWindows:
    """Asks llama.cpp or Ollama what window a model is really loaded with."""

    def __init__(self, upstream: Upstream, fresh_seconds: float) -> None:
        self._upstream, self._fresh_seconds = upstream, fresh_seconds
        self._known: dict[tuple[str, int], tuple[float, int | None]] = {}  # by model and the hash of a key
        self._tells = True  # until the upstream proves to be neither server

    async def of(self, model: str, authorization: str | None) -> int | None:
        asker = model, hash(authorization)
        asked, window = self._known.get(asker, (-self._fresh_seconds, None))
        if self._tells and time.monotonic() - asked >= self._fresh_seconds:
            try:
                window = await self._ask(model, {"authorization": authorization} if authorization else {})
            except httpx2.ConnectError:
                return window  # it is not up yet; the request itself will say so
            except httpx2.HTTPStatusError as error:
                if error.response.is_server_error:
                    return window  # likewise
            except (httpx2.HTTPError, LookupError, TypeError, AttributeError):
                pass
            now = time.monotonic()
            self._known = {key: known for key, known in self._known.items() if now - known[0] < KEPT_SECONDS}
            self._known[asker] = now, window
        return window

    async def _ask(self, model: str, headers: dict[str, str]) -> int | None:
        running = await self._get("/api/ps", headers)
        if "models" in running:
            if not (window := _ollama_window(running, model)):
                # Ollama has no window until it loads the model, which this request is about to make it do anyway.
                url = f"{self._upstream.root}/api/generate"
                await self._upstream.client.post(url, json={"model": model}, headers=headers, timeout=LOAD_SECONDS)
                window = _ollama_window(await self._get("/api/ps", headers), model)
            return window
        properties = await self._get("/props", headers)
        if "default_generation_settings" in properties:
            return positive(properties["default_generation_settings"]["n_ctx"])
        self._tells = False
        return None

    async def _get(self, path: str, headers: dict[str, str]) -> Any:
        """Return the JSON at a path, or nothing. Raises if the server may yet give another answer."""
        answer = await self._upstream.client.get(self._upstream.root + path, headers=headers, timeout=ASK_SECONDS)
        if answer.status_code in (401, 503):  # what llama.cpp says to a wrong key, and while it loads
            answer.raise_for_status()
        return decoded(answer.content) or {}


def _ollama_window(running: Any, model: str) -> int | None:
    wanted = {model.lower(), f"{model.lower()}:latest"}
    windows = (entry.get("context_length") for entry in running["models"] or [] if entry["name"].lower() in wanted)
    return positive(next(windows, None))
