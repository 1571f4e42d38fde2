"""The agent and the oracle of `replay`. The agent repeats what was recorded, and reports what it was not shown."""

from pathlib import Path

import msgspec
from msgspec import Struct

from clew.formats.openai import read_message
from clew.words import squeeze
from clew.workshop.agents import Trial
from clew.workshop.replaying.needs import needs_past_window
from clew.workshop.task import Task

LOSSES_LISTED = 300


class Loss(Struct):
    position: int  # of the reply that needed it, from 0
    name: str
    seen: str  # its latest sighting


class Showing(Struct):
    needs: int
    met: int
    lost: list[Loss]


def play(task: Task, trial: Trial) -> str:
    messages, tools = task.data["messages"], task.data.get("tools")
    needed = dict(needs_past_window(messages, tools, task.data["window"]))
    texts = {id(message): _text(message) for message in messages}
    run, lost = trial.run(), []
    for at, message in enumerate(messages):
        if at and message.get("role") == "assistant":
            request = run.compose(messages[:at], tools=tools)
            shown = "\n".join(texts.get(id(one)) or _text(one) for one in request) if at in needed else ""
            lost += [Loss(at, need.name, need.sightings[-1]) for need in needed.get(at, ()) if not need.is_met(shown)]
    run.record({"choices": [{"message": messages[-1]}]})  # so that the trace holds every reply that was scored
    needs = sum(map(len, needed.values()))
    return msgspec.json.encode(Showing(needs, needs - len(lost), lost[:LOSSES_LISTED])).decode()


def share_met(task: Task, answer: str, folder: Path) -> float:
    try:
        showing = msgspec.json.decode(answer, type=Showing)
    except msgspec.DecodeError:
        return 0.0
    return showing.met / max(showing.needs, 1)


def _text(message: object) -> str:
    return squeeze(read_message(message).step.full_text)
