"""A stored run as a recording again."""

from clew.formats.openai import Message
from clew.formats.recording import Recording, joined
from clew.trace.step import Media, Reasoning, Result, Step, Text, call_of
from clew.trace.trace import Trace


def recording_of(trace: Trace) -> Recording:
    """Every step, a fork's inherited ones too, except replies that the caller did not take up."""
    with trace.reading():
        messages = [_message(step) for step in trace.order if step.ref not in trace.abandoned]
        model, success = trace.start.model if trace.start else None, trace.finish.success if trace.finish else None
    return Recording(trace.id, messages, model=model, success=success)


def _message(step: Step) -> Message:
    content = [
        part.data if isinstance(part, Media) else {"type": "text", "text": part.text}
        for part in step.parts
        if isinstance(part, Text | Result | Media)
    ]
    plain = len(content) < 2 and not any(isinstance(part, Media) for part in step.parts)
    message: Message = {"role": step.role, "content": step.text if plain else content}
    if step.role == "tool":
        message["tool_call_id"] = next((part.call_id for part in step.parts if isinstance(part, Result)), "")
    optional = {
        "name": step.name,
        "reasoning_content": joined(part.text for part in step.parts if isinstance(part, Reasoning)),
        "tool_calls": [call_of(call.id, call.name, call.arguments) for call in step.calls],
        "timestamp": step.time,
    }
    return (step.extra or {}) | message | {field: value for field, value in optional.items() if value}
