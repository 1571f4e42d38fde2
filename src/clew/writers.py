"""Choose a run's writer, and have it write in the background when a cut is near."""

import logging
import os
import threading
from collections.abc import Callable, Set
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, cast
from weakref import WeakKeyDictionary

from clew.errors import BadOutput, ClewError
from clew.models.calls import blank_calls
from clew.store.history import History
from clew.store.records import WrittenStory, total
from clew.store.refs import short
from clew.store.secrets.masking import mask
from clew.store.settings import amount
from clew.store.store import Store
from clew.store.trace import Trace
from clew.threads import Backlog, Health
from clew.window.cut import CHARACTERS
from clew.window.layout import Layout
from clew.window.meter import Meter
from clew.window.policy import Harnessed
from clew.window.window import room_for_ledger
from clew.window.written_story import PURPOSE, Material, ModelWriter, Writer, checked, step_texts, story_room

if TYPE_CHECKING:
    from clew.models.llm import Llm

UPSTREAM = "upstream"
NEAR = 0.75  # of the room: a request that would pass this with one more exchange like its last is near a cut
FRESH = 0.25  # of the room, that must be new since the last story; about one story for each cut
SECONDS = 300.0  # nobody waits for a story
THREADS, WAITING = 4, 64  # stories under way, and behind those
CLOSING_SECONDS = 2.0
HOSTED_WINDOW = 120_000  # tokens, which every current model of the large providers has
logger = logging.getLogger("clew")


class Order(NamedTuple):
    """A request for the story of a run's first `position` steps. The other fields are those of `Material`."""

    trace: Trace
    position: int
    room: int
    window: int
    user: str
    in_view: Set[str] = frozenset()
    sent: int = 0


def writer_named(choice: str | bool | None) -> str | None:
    """Return `off`, `model` or `upstream`, as the caller or else the environment says; None if neither does."""
    if isinstance(choice, bool):
        return "model" if choice else "off"
    name = (os.environ.get("CLEW_WRITER", "") if choice is None else choice).strip().lower()
    if name not in ("", "off", "model", UPSTREAM):
        raise ClewError(f"there is no writer {name!r}; use off, model or {UPSTREAM}")
    return name or None


def writer_window() -> int | None:
    return int(amount("CLEW_WRITER_WINDOW", 0)) or None


def order_for(
    trace: Trace, history: History, policy: Harnessed, meter: Meter, window: float, room: float, user: str
) -> Order:
    """Return the order for a story of all the steps so far, which fits a cut to `room` tokens."""
    task = min(meter.tokens(total(turn.size for turn in history.turns[: history.head])), room / 2)
    characters = CHARACTERS * story_room(room_for_ledger(policy, room - task))
    return Order(trace, len(trace.order), round(characters), round(window), user)


def is_story_due(trace: Trace, layout: Layout, meter: Meter, room: float) -> bool:
    """Return whether a cut is near, and enough has happened since the last story."""
    turns, read = layout.history.turns, trace.story.step if trace.story else ""
    newest = range(len(turns) - 1, layout.head - 1, -1)
    exchange = takewhile(lambda i: i >= layout.first and layout.steps[i].role != "assistant", newest)
    if meter.tokens(total([layout.size, *map(layout.size_of, exchange)])) < NEAR * room:
        return False
    unread = 0.0
    for i in takewhile(lambda i: layout.steps[i].ref != read, newest):
        if (unread := unread + meter.tokens(turns[i].size)) >= FRESH * room:
            return True
    return False


@dataclass
class _Desk:
    """One run's writing. Its health is its own, as one user's bad key says nothing of another's."""

    health: Health = field(default_factory=Health)
    idle: threading.Lock = field(default_factory=threading.Lock)  # held from the order until the story is stored


class Writers:
    """Writes the stories of a store's runs, one at a time for each. A failure only means a ledger without one."""

    def __init__(self, store: Store, llm: "Callable[[], Llm | None]") -> None:
        self._store, self._llm = store, llm
        self._backlog = Backlog("clew-story", WAITING, THREADS)
        self._desks: WeakKeyDictionary[Trace, _Desk] = WeakKeyDictionary()

    def chosen(self, choice: Writer | str | bool | None) -> Writer | None:
        """Return the caller's choice of writer, else the environment's. A cloned clew.toml must not spend money."""
        if not isinstance(choice, str | bool | None):
            if not callable(getattr(choice, "write", None)):
                raise ClewError(f"a {type(choice).__name__} is not a writer: it needs a method write(material)")
            return cast(Writer, choice() if isinstance(choice, type) else choice)
        name = writer_named(choice)
        if name == UPSTREAM and choice:
            raise ClewError("only the proxy has an upstream; use the writer `model`, and give Memory an `llm`")
        if name != "model":
            return None
        if (llm := self._llm()) is None:
            raise ClewError("this writer needs a language model; set $CLEW_LLM, or use `upstream` in the proxy")

        def say(prompt: str, tokens: int, user: str) -> str:
            return llm.on_behalf(user).say(PURPOSE, "", prompt, SECONDS, tokens, self.closed)

        return ModelWriter(say, writer_window() or (HOSTED_WINDOW if llm.is_hosted else None))

    @property
    def closed(self) -> Future[None]:
        return self._backlog.closed

    def start(self, order: Order, writer: Writer) -> None:
        """Have a story written in the background, unless one is under way, or the writer has just failed."""
        desk = self._desks.setdefault(order.trace, _Desk())
        is_taken = desk.health.is_up(monotonic()) and desk.idle.acquire(blocking=False)
        if is_taken and not self._backlog.add(partial(self._work, order, writer, desk, self.closed)):
            desk.idle.release()

    def write(self, order: Order, writer: Writer) -> None:
        """Wait for a story that is under way, and then write one if that leaves a step unread."""
        with self._desks.setdefault(order.trace, _Desk()).idle:
            self._write(order, writer, self.closed)

    def close(self) -> None:
        self._backlog.close(CLOSING_SECONDS)
        self._backlog = Backlog("clew-story", WAITING, THREADS)  # a closed Memory may be used again

    def _work(self, order: Order, writer: Writer, desk: _Desk, closed: Future[None]) -> None:
        try:
            self._write(order, writer, closed)
            desk.health = Health()
        except Exception as error:  # memory never breaks its host
            if not desk.health.faults and not closed.done():
                cause = mask(str(error) if isinstance(error, ClewError) else repr(error))
                logger.warning("run %s goes on without a newly written story: %s", order.trace.id, cause)
            desk.health.fail(monotonic())
        finally:
            desk.idle.release()

    def _write(self, order: Order, writer: Writer, closed: Future[None]) -> None:
        trace = order.trace
        with trace.reading():
            read, removals = trace.story.position if trace.story else 0, trace.removals
            if trace.deleted or read >= order.position or closed.done():
                return
            steps, abandoned = trace.order[: order.position], set(trace.abandoned)
            earlier = trace.story.standing(abandoned) if trace.story else []
        if not (texts := list(step_texts(steps, read, {ref for line in earlier for ref in line.cites}, abandoned))):
            return
        material = Material(texts, earlier, order.room, order.window, order.user, order.in_view, order.sent)
        try:
            written = list(writer.write(material))
        finally:
            with trace.reading():
                is_lost = trace.deleted
            if is_lost:  # the request was under way while something in it was forgotten
                blank_calls(self._store, [f"[{short(texts[-1].ref)}]"])
        lines = tuple(checked(written, texts))
        if not lines or len(lines) < len(written) / 2:
            raise BadOutput(f"its steps support {len(lines)} of the writer's {len(written)} lines; try a stronger one")
        if is_lost or closed.done():
            return
        with trace.writing():
            if not trace.deleted and trace.removals == removals:
                trace.append(WrittenStory(steps[-1].ref, order.position, lines, len(written) - len(lines)))
