"""What benchmarks record: mini-swe-agent's trajectories, and tau2-bench's results."""

from collections.abc import Iterator

from clew.decoding import Object, dig, objects, text
from clew.formats.recording import Recording, RunBuilder
from clew.formats.source import Source
from clew.formats.transcripts import lists

_KEPT = {"role", "content", "reasoning_content", "tool_calls", "tool_call_id", "type", "call_id", "output"}

FULL_REWARD = 1 - 1e-6  # the benchmark's own tolerance


def detect_mini_swe(record: Object) -> bool:
    return text(record.get("trajectory_format")).startswith("mini-swe-agent")


def read_mini_swe(source: Source) -> Iterator[Recording]:
    for record in source:
        draft = RunBuilder()
        lists.add_all(draft, [item for one in objects(record.get("messages")) for item in _plain(one)], source)
        draft.model = dig(record, "info", "config", "model", "model_name")
        # No id and no outcome: `instance_id` names a task, which has many trials, and submitting is not succeeding.
        yield draft.finish(None)


def _plain(message: Object) -> list[Object]:
    """Return the message with the time and reasoning from its `extra`, which repeats the provider's whole answer."""
    response = dig(message, "extra", "response")
    time = dig(message, "extra", "timestamp") or dig(response, "created") or message.get("created_at")
    if message.get("object") == "response":
        return [{**item, "timestamp": time} for item in objects(message.get("output"))]
    kept = {field: message[field] for field in message.keys() & _KEPT}
    for choice in objects(dig(response, "choices"))[:1]:
        thought = dig(choice, "message", "reasoning_content") or dig(choice, "message", "reasoning")
        kept |= {"reasoning_content": thought} if thought else {}
    if kept.get("role") == "exit":
        kept |= {"role": "system", "content": kept.get("content") or dig(message, "extra", "exit_status")}
    return [{**kept, "timestamp": time}]


def detect_tau2(record: Object) -> bool:
    return isinstance(record.get("simulations"), list) or record.keys() >= {"task_id", "reward_info", "messages"}


def read_tau2(source: Source) -> Iterator[Recording]:
    for record in source:
        for simulation in objects(record.get("simulations", [record])):
            draft = RunBuilder()
            draft.model = dig(record, "info", "agent_info", "llm")
            for message in objects(simulation.get("messages")):
                _add(draft, message)
            reward = dig(simulation, "reward_info", "reward")
            yield draft.finish(
                simulation.get("id"),
                started=simulation.get("start_time"),
                tools=dig(record, "info", "environment_info", "tool_defs"),
                success=reward >= FULL_REWARD if isinstance(reward, int | float) else None,
            )


def _add(draft: RunBuilder, message: Object) -> None:
    role, time = text(message.get("role")) or "user", message.get("timestamp")
    if role == "tool":
        for result in objects(message.get("tool_messages", [message])):
            draft.result(result.get("id"), text(result.get("content")), time, result.get("error"))
        return
    made = draft.say(role, message.get("content"), time, text(message.get("reasoning")))
    for call in objects(message.get("tool_calls")):
        draft.call(made, call.get("id"), call.get("name"), call.get("arguments"))
