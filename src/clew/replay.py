"""Running the loop over a recorded run, and adding up what it would have cost."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from msgspec import Struct

from clew.formats.dialects.prompt import Prompt
from clew.formats.openai import read_message, tools_size
from clew.formats.reader import Reader
from clew.formats.recording import Recording
from clew.memory import Memory
from clew.trace.log import Log
from clew.trace.records import Cut, Note, Short
from clew.trace.refs import new_id
from clew.trace.store import Store
from clew.trace.users import OWNERS
from clew.window.billing import cached_cost
from clew.window.meter import UNTAUGHT
from clew.window.policy import Policy


class Bill(Struct):
    tokens: list[int]  # of each request
    cost: float  # in tokens at the plain price


class Replay(Struct):
    id: str
    run: str
    steps: int
    sent: Bill
    full: Bill  # had the whole history been sent each time
    cuts: list[Cut]
    notes: list[Note]
    shortened: list[str]


def replay(recording: Recording, store: Store, window: int, policy: Policy, advance: Callable[[], None]) -> Replay:
    """Compose a request wherever the recording has a reply, and once at its end if it stops short of one."""
    messages, meter = recording.messages, UNTAUGHT
    turns = Reader().read(Prompt.of(messages, format="chat")).turns
    known = {id(message): meter.tokens(turn.size) for message, turn in zip(messages, turns, strict=True)}

    def tokens(message: Any) -> float:
        return known.get(id(message)) or meter.tokens(read_message(message).size)

    overhead = meter.tokens(tools_size(recording.tools))
    sent, full = _Till(tokens, overhead), _Till(tokens, overhead)
    roles = [turn.step.role for turn in turns]
    # A name of its own and no archive, so that what the store holds already cannot change the figures.
    with Memory(store.home) as memory:
        run = memory.run(window, id=new_id(), user=OWNERS, model=recording.model, policy=policy, archive=False)
        for end, role in enumerate([*roles[1:], None], 1):
            if role == "assistant" or (role is None and (roles[-1] != "assistant" or end == 1)):
                sent.add(run.compose(messages[:end], tools=recording.tools))
                full.add(messages[:end])
            elif role is None:
                run.record({"choices": [{"message": messages[-1]}]})
            advance()
        run.finish(recording.success)
    result = Replay(recording.id, run.id, len(messages), sent.bill, full.bill, [], [], [])
    for record in Log(store.trace_file(run.id)).read():
        match record:
            case Cut():
                result.cuts.append(record)
            case Note():
                result.notes.append(record)
            case Short():
                result.shortened.append(record.step)
    return result


class _Till:
    """Prices each request by the messages that it shares with the start of the one before."""

    def __init__(self, tokens: Callable[[Any], float], overhead: float) -> None:
        self.bill = Bill([], 0.0)
        self._tokens = tokens
        self._last: list[Any] = []
        self._totals = [overhead]

    def add(self, request: list[Any]) -> None:
        shared = len(self._last)
        if request[:shared] != self._last:
            shared = next((i for i, pair in enumerate(zip(self._last, request, strict=False)) if pair[0] != pair[1]), 0)
        cached = self._totals[shared] if self._last else 0
        self._totals[shared:] = accumulate(map(self._tokens, request[shared:]), initial=self._totals[shared])
        self._last = request
        self.bill.tokens.append(round(self._totals[-1]))
        self.bill.cost += cached_cost(self._totals[-1], cached)
