"""ATIF 2.0: a line for each trajectory and step, or for each event of a live run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from clew.decoding import Object, dig, mapping, objects, text
from clew.formats.messages import Message
from clew.formats.recording import Recording, RunBuilder, joined
from clew.formats.source import Source
from clew.formats.transcripts.atif import role_of

_EVALUATION = "com.harborframework.evaluation"


@dataclass
class _Trajectory:
    session: str = ""
    facts: Object = field(default_factory=dict)
    draft: RunBuilder = field(default_factory=RunBuilder)
    replies: dict[str, Message] = field(default_factory=dict)  # by response id: events bring a reply in pieces


def detect(record: Object) -> bool:
    headed = text(dig(record, "meta", "schema_version")).startswith("ATIF-v2")
    return headed or ("trajectory_id" in record and isinstance(record.get(text(record.get("type"))), dict))


def read(source: Source) -> Iterator[Recording]:
    found: defaultdict[str, _Trajectory] = defaultdict(_Trajectory)
    for record in source:
        if record.get("type") not in ("trajectory", "step", "event"):
            continue
        one, event = found[text(record.get("trajectory_id"))], mapping(record.get("event", record))
        one.session = one.session or text(record.get("session_id"))
        one.facts |= mapping(event.get("trajectory"))
        step, time = mapping(event.get("step")), event.get("timestamp")
        original = step.get("original_trajectory_id")
        if step and not (original and text(original) in found):  # else a copy of a step that is here already
            _add_step(one, step, step.get("start_time") or time, text(event.get("response_id")))
        _add_result(one.draft, mapping(event.get("action")), time)
    named: set[str] = set()
    for own, one in found.items():
        leads = one.session not in named and not one.facts.get("parent_trajectory_id")
        if leads:
            named.add(one.session)
        id = ".".join(filter(None, [one.session, "" if leads and one.session else own]))
        one.draft.model = dig(one.facts, "agent", "model", "name")
        tools, success = dig(one.facts, "agent", "tools"), dig(one.facts, "extensions", _EVALUATION, "correct")
        yield one.draft.finish(id, started=one.facts.get("start_time"), tools=tools, success=success)


def _add_step(one: _Trajectory, step: Object, time: Any, response: str) -> None:
    pieces, actions = objects(step.get("content")), objects(step.get("actions"))
    reasoning = joined(dig(piece, "reasoning", "text") for piece in pieces)
    content = [piece for piece in pieces if "reasoning" not in piece and "action_id" not in piece]
    role = role_of(step)
    summary = dig(step, "compaction", "summary")
    if not (content or summary or reasoning or actions):
        return
    message = one.draft.say(role, content or summary, time, reasoning, one.replies.get(response))
    if response:
        one.replies[response] = message
    for action in actions:
        one.draft.call(message, action.get("action_id"), action.get("name"), action.get("arguments"))
    for action in actions:
        _add_result(one.draft, action, step.get("end_time") or time)


def _add_result(draft: RunBuilder, action: Object, time: Any) -> None:
    if "output" in action or action.get("errored"):
        draft.result(
            action.get("action_id"), action.get("output"), action.get("end_time") or time, action.get("errored")
        )
