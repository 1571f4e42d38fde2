"""Asking llama.cpp or Ollama what window a model is really loaded with."""

import time
from typing import Any

import httpx2

from clew.proxy.routes import positive
from clew.proxy.upstream import Upstream

FRESH_SECONDS = 60  # a server may be restarted with another window
KEPT_SECONDS = 3600  # for when the server cannot be asked; keys may change at every request
ASK_SECONDS = 3
LOAD_SECONDS = 300  # for Ollama to read a large model from disk


class LoadedWindows:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._known: dict[tuple[str, int], tuple[float, int | None]] = {}  # by model and the hash of a key
        self._tells = True  # until the upstream proves to be neither server

    async def of(self, model: str, authorization: str | None) -> int | None:
        asker = model, hash(authorization)
        asked, window = self._known.get(asker, (-FRESH_SECONDS, None))
        if self._tells and time.monotonic() - asked >= FRESH_SECONDS:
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
        """The JSON at a path, or nothing. Raises if the server may yet give another answer."""
        answer = await self._upstream.client.get(self._upstream.root + path, headers=headers, timeout=ASK_SECONDS)
        if answer.status_code in (401, 503):  # what llama.cpp says to a wrong key, and while it loads
            answer.raise_for_status()
        try:
            return answer.json()
        except ValueError:
            return {}


def _ollama_window(running: Any, model: str) -> int | None:
    wanted = {model.lower(), f"{model.lower()}:latest"}
    windows = (entry.get("context_length") for entry in running["models"] or [] if entry["name"].lower() in wanted)
    return positive(next(windows, None))
