"""One request through the loop, for an entry point that stands in an agent's way. Memory never breaks its host."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from clew.errors import ClewError, WindowTooSmall
from clew.formats.dialects.dialect import Dialect, is_signature_broken, read_too_long
from clew.formats.history_reader import Prompt
from clew.formats.messages import Message
from clew.run import Run
from clew.store.secrets.masking import mask
from clew.window.window import after_refusal, task_and_recent, unsigned

T = TypeVar("T")
logger = logging.getLogger("clew")


class Held(NamedTuple):
    """The provider holds the history, and the request has only what is new."""

    after: str | None = None  # the id of the reply or the conversation that it goes on from
    conversation: str | None = None


class ChatRequest(NamedTuple):
    """What an agent is about to send."""

    messages: Sequence[Any]
    format: str | Dialect
    system: Any
    tools: Any
    reply_tokens: int | None
    model: str | None
    conversation: str | None = None
    held: Held | None = None

    def prompt(self, messages: Sequence[Any]) -> Prompt:
        return Prompt.of(messages, self.system, self.format)


class Exchange:
    """A request, its reply, and the calls in that reply. Whatever goes wrong, `view` is a history to send."""

    def __init__(
        self,
        begin: Callable[[], Run],
        request: ChatRequest,
        window: int | None,
        *,
        strict: bool = False,
        shadow: bool = False,
    ) -> None:
        """Compose the request. If `strict`, a task that cannot fit is an error, and else the provider's to refuse.

        With `shadow`, the view is the request's own history, whatever happens.
        """
        self._request, may_change = request, not (request.held or shadow)
        self._fixable: list[Callable[[str], object]] = [read_too_long, is_signature_broken] if may_change else []
        self._raised = (WindowTooSmall,) if strict and not shadow else ()
        self.run: Run | None = None
        view = safely(self._compose, (lambda: begin().shadow()) if shadow else begin, but=self._raised)
        if view is None and may_change:
            tools, reply_tokens = request.tools, request.reply_tokens
            view = safely(lambda: task_and_recent(request.prompt(request.messages), window, tools, reply_tokens))
        self.view: list[Any] = view or list(request.messages)

    def fix(self, error: object) -> bool:
        """Return whether another view can fix the provider's error, and make it `view`. Each kind is fixed once."""
        refused = self.view
        if kind := next((is_of_kind for is_of_kind in self._fixable if is_of_kind(str(error))), None):
            self._fixable.remove(kind)
            shorter = self.run and safely(self.run.shrink, error, but=self._raised)
            self.view = shorter or safely(self._retreat, str(error)) or refused
        return self.view != refused

    def record(self, response: Any) -> None:
        if self.run:
            safely(self.run.record, response)

    def hang_up(self) -> None:
        if self.run:
            self.run.hang_up()

    def check(self, call: Message) -> str | None:
        warning = safely(self.run.check, call) if self.run else None
        return str(warning) if warning else None  # a plain string, which any framework can store

    def _compose(self, begin: Callable[[], Run]) -> list[Any]:
        run, (messages, format, system, tools, reply_tokens, *_, held) = begin(), self._request
        if held:
            run.observe(self._request.prompt(messages), after=held.after)
            view = list(messages)
        else:
            view = run.compose(messages, system=system, tools=tools, reply_tokens=reply_tokens, format=format)
        self.run = run
        return view

    def _retreat(self, error: str) -> list[Any] | None:
        """Do what `shrink` does, when the loop itself has failed."""
        request = self._request
        if complaint := read_too_long(error):
            whole, sent = request.prompt(request.messages), request.prompt(self.view)
            return after_refusal(whole, sent, complaint, request.reply_tokens)
        return unsigned(request.prompt(self.view))


def safely(work: Callable[..., T], *arguments: object, but: tuple[type[Exception], ...] = ()) -> T | None:
    try:
        return work(*arguments)
    except but:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, ClewError) else mask(repr(error))
        logger.warning("memory failed, and the agent goes on without it: %s", cause)
        return None
