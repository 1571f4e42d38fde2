"""tau2-bench's results. Each simulation is a run."""

from collections.abc import Iterator

from clew.decoding import Object, dig, objects, text
from clew.formats.recording import Recording, RunBuilder
from clew.formats.source import Source

FULL_REWARD = 1 - 1e-6  # the benchmark's own tolerance


def detect(record: Object) -> bool:
    return isinstance(record.get("simulations"), list) or record.keys() >= {"task_id", "reward_info", "messages"}


def read(source: Source) -> Iterator[Recording]:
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
