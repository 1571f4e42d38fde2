"""The loop's side of one request. Whatever goes wrong in it, there is a history to send."""

import logging
from collections.abc import Callable
from typing import Any

from clew.errors import ClewError, WindowTooSmall
from clew.formats.completions import is_signature_broken, read_too_long
from clew.formats.dialects.prompt import Prompt
from clew.formats.source import Object
from clew.proxy.routes import Held, Route
from clew.run import Run
from clew.trace.masking import mask
from clew.window.fallback import after_refusal, task_and_recent, unsigned

_FALLING_BACK = "memory failed, so a history that is too long is cut to the task and the recent steps: %s"
logger = logging.getLogger("clew")


class Exchange:
    def __init__(self, route: Route, fields: Object, held: Held | None, window: int | None) -> None:
        self.messages: list[Any] = route.messages(fields)
        self.view: list[Any] = self.messages
        self.run: Run | None = None
        self.streams = bool(fields.get("stream"))
        self._format, self._system, self._held = route.format, fields.get(route.system), held
        self._tools, self._window = fields.get("tools") or fields.get("functions"), window
        self._reply_tokens = route.reply_tokens(fields, window)

    def compose(self, begin: Callable[[], Run]) -> None:
        try:
            run = begin()
            if self._held:
                run.observe(self._prompt(self.messages), after=self._held.after)
            else:
                self.view = run.compose(
                    self.messages,
                    system=self._system,
                    tools=self._tools,
                    reply_tokens=self._reply_tokens,
                    format=self._format,
                )
            self.run = run
        except WindowTooSmall:
            raise
        except Exception as error:  # memory never breaks its host
            logger.warning(_FALLING_BACK, describe(error))
            self._fall_back(lambda prompt: task_and_recent(prompt, self._window, self._tools, self._reply_tokens))

    def mend(self, refusal: str) -> bool:
        """Make a view that the provider may take, if it refused this one for its length or its signatures."""
        refused = self.view
        try:
            if self.run:
                self.view = self.run.shrink(refusal) or refused
                return self.view != refused
        except WindowTooSmall:
            raise
        except Exception as error:  # memory never breaks its host
            logger.warning(_FALLING_BACK, describe(error))
        if complaint := read_too_long(refusal):
            self._fall_back(lambda prompt: after_refusal(prompt, self._prompt(refused), complaint, self._reply_tokens))
        elif is_signature_broken(refusal):
            self._fall_back(unsigned)
        return self.view != refused

    def record(self, response: Any) -> None:
        if self.run and isinstance(response, dict) and response.get("error"):
            self.run.shrink(response["error"])  # it came inside a stream, so it is the client's retry that gains
        elif self.run:
            self.run.record(response)

    def _fall_back(self, cut: Callable[[Prompt], list[Any] | None]) -> None:
        try:
            self.view = (None if self._held else cut(self._prompt(self.messages))) or self.view
        except Exception as error:  # a history that cannot even be read is the provider's to judge
            logger.debug("the history goes as it came: %s", describe(error))

    def _prompt(self, messages: list[Any]) -> Prompt:
        return Prompt.of(messages, self._system, self._format)


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, ClewError) else mask(repr(error))
