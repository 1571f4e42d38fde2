"""A run as the cues see it."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Generic, ParamSpec
from weakref import WeakMethod

from clew.coach.cue import Intent, Situation
from clew.coach.requests import UserRequest, read_request
from clew.ledger.effects import Effect, read_effect
from clew.ledger.reading import Attempt
from clew.ledger.results import ENDS_READ
from clew.ledger.speakers import asked_in, evidence, evidence_in, voice
from clew.ledger.statements import split_code
from clew.store.records import Reminder
from clew.store.secrets.masking import mask
from clew.store.step import PROMPT_ROLES, Call, Step
from clew.words import clip, ends, squeeze

P = ParamSpec("P")


class Listeners(Generic[P]):
    """Methods, held weakly. Each cue holds the conduct, and a cycle would keep a run's steps after it is let go."""

    def __init__(self) -> None:
        self._methods: list[WeakMethod[Callable[P, None]]] = []

    def add(self, method: Callable[P, None]) -> None:
        self._methods.append(WeakMethod(method))

    def tell(self, *arguments: P.args, **named: P.kwargs) -> None:
        for held in self._methods:
            if method := held():
                method(*arguments, **named)


TURNS_KEPT = 60  # the latest; further back than any loop reaches
LOOKBACK = 6  # steps before a user's message, in which what it points at is looked for
WORDS_READ = 1500  # characters at each end of a reply, where it says what was done and what comes next
FILES_KEPT = 2000
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m|_{4,}")
_BRANCH = re.compile(r"On branch (\S+)")
_NOISE = re.compile(r"\d[\d.:]{0,16} ?m?s\b|\d\d:\d\d:\d\d[\d.]{0,10}|0x[\da-f]{6,16}")  # timings and addresses


@dataclass(frozen=True, eq=False)
class CallTurn:
    """A call with its result."""

    attempt: Attempt
    effect: Effect
    words: str  # the agent's, as it made the call
    action: int  # equal for two calls that are the same
    ref: str  # of the reply that made the call
    position: int
    purpose: str  # equal for two tries at one thing

    @cached_property
    def outcome(self) -> int:
        """Equal for two results that are the same."""
        return hash(_NOISE.sub("", ends(evidence_in(self.attempt.result), ENDS_READ)))

    @property
    def failed(self) -> bool:
        return self.attempt.reason is not None

    @property
    def description(self) -> str:
        return self.attempt.move.action.description


class Conduct:
    def __init__(self) -> None:
        self.turns: deque[CallTurn] = deque(maxlen=TURNS_KEPT)
        self.request: UserRequest | None = None  # the user's latest
        self.reply: Step | None = None  # the agent's latest
        self.words = ""  # of that reply
        self.on_request: Listeners[[Situation, UserRequest]] = Listeners()
        self.on_turn: Listeners[[CallTurn]] = Listeners()
        self._own: dict[str, bool] = {}  # by a file's name, whether the agent made it
        self._branch = ""  # of git's, as far as the run shows it
        self._read = 0
        self._checked: dict[Call, Effect] = {}  # the calls of the latest intent, which the next results are for

    def catch_up(self, situation: Situation) -> None:
        order = situation.trace.order
        if self._read == len(order):
            return
        for position in range(self._read, len(order)):
            if (step := order[position]).role in PROMPT_ROLES or step.ref in situation.trace.removed:
                continue
            if (speaker := voice(step)) == "user" and asked_in(step):
                self.request = read_request(step, position, order[max(position - LOOKBACK, 0) : position])
                self.on_request.tell(situation, self.request)
            elif speaker == "agent" and step.ref not in situation.trace.abandoned:
                self.reply = step
        self._read, self.words = len(order), spoken(self.reply.text) if self.reply else ""
        known = self.turns[-1].attempt.result.ref if self.turns else None
        new = takewhile(lambda attempt: attempt.result.ref != known, reversed(situation.ledger.attempts))
        for attempt in reversed(list(new)):
            self._take(attempt, situation.trace.steps[attempt.move.item.ref])

    def effects(self, intent: Intent) -> list[Effect]:
        self._checked = {move.call: self._effect(move.call) for move in intent.moves}
        return list(self._checked.values())

    def latest(self) -> list[CallTurn]:
        """Those of the agent's latest reply."""
        ref = self.reply.ref if self.reply else None
        return list(takewhile(lambda turn: turn.ref == ref, reversed(self.turns)))[::-1]

    def since(self, reminder: Reminder) -> list[CallTurn]:
        return list(takewhile(lambda turn: turn.position >= reminder.position, reversed(self.turns)))[::-1]

    def is_own(self, path: str, effect: Effect) -> bool:
        """Whether the agent made this file, or is making it: its first dealing with it was to write it whole."""
        top = path.partition("/")[0]
        if self._own.get(top) or top in effect.folders:
            return True
        return self._own.get(file_name(path), path in effect.writes)

    def _effect(self, call: Call) -> Effect:
        return self._checked.get(call) or read_effect(call, self._branch)

    def _take(self, attempt: Attempt, reply: Step) -> None:
        effect = self._effect(attempt.move.call)
        words = self.words if reply is self.reply else spoken(reply.text)
        item, purpose = attempt.move.item, attempt.move.action.purpose
        self.turns.append(turn := CallTurn(attempt, effect, words, action_of(effect), item.ref, item.position, purpose))
        if not turn.failed and "git " in effect.given:
            shown = _BRANCH.search(attempt.result.text[:200])
            self._branch = shown[1] if shown else effect.branch
        for folder in effect.folders:
            self._own.setdefault(folder.removeprefix("./").rstrip("/"), True)
        for path in [*effect.edits, *effect.writes, *(item.names if effect.looks else ())]:
            self._own.setdefault(file_name(path), path in effect.writes)
        while len(self._own) > FILES_KEPT:
            del self._own[next(iter(self._own))]
        self.on_turn.tell(turn)


def action_of(effect: Effect) -> int:
    return hash((*effect.tool, effect.given))


def file_name(path: str) -> str:
    """One call gives a file's whole path, and the next only its end."""
    return path.rpartition("/")[2]


def spoken(reply: str) -> str:
    return ends(split_code(evidence(reply))[0], WORDS_READ)


def quoted(text: str, limit: int) -> str:
    """Others' words on one line, in quotation marks that they cannot close."""
    plain = re.sub("[“”]", '"', mask(_COLOUR.sub("", text[: 10 * limit])))  # a clipped secret would pass unmasked
    return f"“{clip(squeeze(plain), limit)}”"
