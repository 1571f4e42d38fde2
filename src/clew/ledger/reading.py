"""The one reading of each step of a run: who speaks, what its calls do, and how they ended."""

import json
from dataclasses import dataclass

from clew.ledger.calls import Action, read_action
from clew.ledger.observation import Observation
from clew.ledger.results import failure_reason
from clew.ledger.speakers import evidence_in, is_warning
from clew.ledger.statements import split_code
from clew.store.step import Call, Result, Step
from clew.words import names

CALLS_AWAITED = 256  # more than any one message makes


@dataclass(frozen=True, eq=False, slots=True)
class Move:
    """A call that the agent has made, or is about to."""

    call: Call
    action: Action
    item: Observation  # as a ledger shows it


@dataclass(frozen=True, eq=False, slots=True)
class Attempt:
    move: Move
    result: Step
    reason: str | None  # None if it worked; empty if it failed without a word, as a search with no match does


def moves(step: Step, position: int) -> list[Move]:
    """The calls of one of the agent's steps."""
    made = []
    for number, call in enumerate(step.calls or _written_calls(evidence_in(step))):
        action = read_action(call)
        text = action.description
        made.append(
            Move(call, action, Observation("action", text, step.ref, position, frozenset(names(text)), line=number))
        )
    return made


class Pairing:
    def __init__(self) -> None:
        self._awaited: dict[str, Move] = {}  # by call id

    def called(self, move: Move) -> None:
        self._awaited[move.call.id] = move
        if len(self._awaited) > CALLS_AWAITED:
            del self._awaited[next(iter(self._awaited))]

    def answered(self, result: Step) -> Attempt | None:
        """None if no call awaits it, or if the call was never made because the coach warned of it."""
        move = self._awaited.pop(next((part.call_id for part in result.parts if isinstance(part, Result)), ""), None)
        if move is None or is_warning(result.text):
            return None
        return Attempt(move, result, failure_reason(evidence_in(result)))


def _written_calls(text: str) -> list[Call]:
    """An agent without tool calling writes its command in a fenced block."""
    language, _, command = split_code(text)[1].strip("`").partition("\n")
    shell = language.endswith(("sh", "shell", "command"))
    return [Call("", "shell", json.dumps({"command": command}))] if shell else []
