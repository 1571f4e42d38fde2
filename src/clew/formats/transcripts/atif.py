"""ATIF trajectories: 1.x, in and out, and 2.0, with a line for each trajectory and step or for each live event."""

import mimetypes
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from clew.decoding import Object, dig, mapping, objects, text
from clew.formats.messages import Message
from clew.formats.recording import (
    Recording,
    RunBuilder,
    address,
    error_flag,
    is_media,
    joined,
    leftovers,
    named_arguments,
    output,
    parts,
    restore,
)
from clew.formats.source import Source

ROLES = {"agent": "assistant", "user": "user", "system": "system"}
_SOURCES = {role: source for source, role in ROLES.items()}

_EVALUATION = "com.harborframework.evaluation"


def detect(record: Object) -> bool:
    return text(record.get("schema_version")).startswith("ATIF-v1") and "steps" in record


def read(source: Source) -> Iterator[Recording]:
    for record in source:
        if isinstance(record.get("steps"), list):
            yield from _trajectory(source, record, text(record.get("session_id") or record.get("trajectory_id")))
        else:
            source.complain('expected a trajectory with "steps"; skipped')


def write(recording: Recording) -> Object:
    steps: list[Object] = []
    for message in recording.messages:
        if message["role"] != "tool":
            steps.append({"step_id": len(steps) + 1, **_step(message)})
            continue
        if not steps or steps[-1]["source"] != "agent":
            steps.append({"step_id": len(steps) + 1, "source": "system", "message": ""})
        steps[-1].setdefault("observation", {"results": []})["results"].append(_result(message, steps[-1]))
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": recording.id,
        "agent": {"name": "clew", "version": version("clew-memory"), **_present(model_name=recording.model)},
        "steps": steps,
        **_present(extra=recording.success is not None and {"success": recording.success}),
    }


def _trajectory(source: Source, trajectory: Object, id: str, started: Any = None) -> Iterator[Recording]:
    draft = RunBuilder()
    draft.model = dig(trajectory, "agent", "model_name")
    for number, step in enumerate(objects(trajectory.get("steps")), 1):
        if text(step.get("source")) not in ROLES:
            source.complain(f'the "source" of step {number} is not user, agent or system; read as system')
        _add(draft, step)
    tools, success = dig(trajectory, "agent", "tool_definitions"), dig(trajectory, "extra", "success")
    times = (message.get("timestamp") for message in [trajectory, *draft.messages])
    started = next(filter(None, times), started)
    yield draft.finish(id, started=started, tools=tools, success=success)
    for number, child in enumerate(objects(trajectory.get("subagent_trajectories")), 1):
        own = text(child.get("trajectory_id") or child.get("session_id") or number)
        yield from _trajectory(source, child, f"{id}.{own}" if id else own, started)


def role_of(step: Object) -> str:
    """Return the role of a step's source. One that ATIF does not name keeps its name."""
    source = text(step.get("source"))
    return ROLES.get(source, source or "system")


def _add(draft: RunBuilder, step: Object) -> None:
    time, results = step.get("timestamp"), objects(dig(step, "observation", "results"))
    role = role_of(step)
    if step.get("message") or role != "system" or not results:
        message = draft.say(role, step.get("message"), time, text(step.get("reasoning_content")))
        for call in objects(step.get("tool_calls")):
            draft.call(message, call.get("tool_call_id"), call.get("function_name"), call.get("arguments"))
        restore(message, step.get("extra"))
    draft.model = draft.model or step.get("model_name")
    for result in results:
        content = result.get("content") or result.get("subagent_trajectory_ref")
        failed = result.get("is_error", dig(result, "extra", "is_error"))
        restore(draft.result(result.get("source_call_id"), output(content), time, failed), result.get("extra"))


def _step(message: Message) -> Object:
    step = {"source": _SOURCES.get(message["role"], "system"), "message": _content(message)}
    if message["role"] == "assistant":
        calls = [
            {"tool_call_id": call["id"], "function_name": call["function"]["name"], "arguments": named_arguments(call)}
            for call in message.get("tool_calls", [])
        ]
        step |= _present(reasoning_content=message.get("reasoning_content"), tool_calls=calls)
    return step | _present(timestamp=message.get("timestamp"), extra=leftovers(message))


def _result(message: Message, step: Object) -> Object:
    """Write a result. ATIF lets it name only a call of its own step."""
    id = message["tool_call_id"]
    linked = id and any(call["tool_call_id"] == id for call in step.get("tool_calls", []))
    extra = leftovers(message, "timestamp") if linked else leftovers(message, "timestamp", "tool_call_id")
    extra |= error_flag(message)
    return {"source_call_id": id if linked else None, "content": _content(message), **_present(extra=extra)}


def _content(message: Message) -> str | list[Object]:
    if isinstance(content := message["content"], str):
        return content
    return [_image(address(part)) if address(part) else part for part in parts(content) if _fits(part)]


def _fits(part: Object) -> bool:
    return bool(address(part)) or not is_media(part)


def _image(url: str) -> Object:
    return {"type": "image", "source": {"media_type": mimetypes.guess_type(url)[0] or "image/png", "path": url}}


def _present(**fields: Any) -> Object:
    return {name: value for name, value in fields.items() if value}


@dataclass
class _Trajectory:
    session: str = ""
    facts: Object = field(default_factory=dict)
    draft: RunBuilder = field(default_factory=RunBuilder)
    replies: dict[str, Message] = field(default_factory=dict)  # by response id: events bring a reply in pieces


def detect_v2(record: Object) -> bool:
    headed = text(dig(record, "meta", "schema_version")).startswith("ATIF-v2")
    return headed or ("trajectory_id" in record and isinstance(record.get(text(record.get("type"))), dict))


def read_v2(source: Source) -> Iterator[Recording]:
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
