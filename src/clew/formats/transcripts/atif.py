"""ATIF 1.x trajectories, in and out."""

import mimetypes
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from clew.decoding import Object, dig, objects, text
from clew.formats.messages import Message
from clew.formats.recording import Recording, RunBuilder, is_media, output, parts
from clew.formats.source import Source
from clew.formats.transcripts.leftovers import address, error_flag, leftovers, named_arguments, restore

ROLES = {"agent": "assistant", "user": "user", "system": "system"}
_SOURCES = {role: source for source, role in ROLES.items()}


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
