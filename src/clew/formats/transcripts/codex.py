"""Codex's rollout files: Responses items, among events that mostly repeat them."""

from collections.abc import Iterable, Iterator

from clew.decoding import Object, dig, mapping, objects, text
from clew.formats.recording import Recording, RunBuilder, said
from clew.formats.transcripts import responses

_SPOKEN = ("user_message", "agent_message", "agent_reasoning")


def detect(record: Object) -> bool:
    wrapped = record.get("type") in ("session_meta", "response_item") and "payload" in record
    return wrapped or _is_bare_header(record)


def read(source: Iterable[Object]) -> Iterator[Recording]:
    entries = [entry for record in source if _matters(entry := _unwrapped(record))]
    items = (payload for kind, payload, _ in entries if kind == "response_item")
    told = [text(part.get("text")).strip() for item in items for part in _pieces(item)]
    exactly, anywhere = set(told), "\n".join(told)
    draft, header = RunBuilder(), Object()
    for kind, payload, time in entries:
        if kind == "session_meta":
            header = header or payload  # a fork goes on to copy its parent's
        elif kind == "turn_context":
            draft.model = payload.get("model") or draft.model
        elif kind == "response_item":
            responses.add(draft, payload, time)
        else:
            words = text(payload.get("message") or payload.get("text")).strip()
            if words and (kind == "compacted" or not (words in exactly or words in anywhere)):
                responses.add(draft, _as_item(payload.get("type"), words), time)
    yield draft.finish(_run_of(header), started=header.get("timestamp"))


def around(records: Iterable[Object], call: str) -> tuple[str, int | None]:
    """Return the agent's words that led to a call and to no earlier one, and the call's exit code.

    A script may make the call, and then only the event of its end bears its id.
    """
    words = ""
    for kind, payload, _ in map(_unwrapped, records):
        ended = mapping(payload.get("item")) if payload.get("type") == "item_completed" else payload
        if kind == "response_item" and payload.get("role") in ("user", "assistant"):
            words = said(payload.get("content")) if payload["role"] == "assistant" else ""
        elif kind == "event_msg" and ("exit_code" in ended or "status" in ended):
            if call in (ended.get("id"), ended.get("call_id")):
                return words, code if isinstance(code := ended.get("exit_code"), int) else None
            words = ""
        elif text(payload.get("type")).endswith("_output"):
            words = ""
    return words, None


def _run_of(header: Object) -> str:
    """Return the run's id. A subagent has its own file and thread, and hooks name it after the session."""
    thread = text(header.get("id"))
    parent = dig(header, "source", "subagent", "thread_spawn", "parent_thread_id")
    return f"{text(header.get('session_id') or parent)}.{thread}" if parent else thread


def _is_bare_header(record: Object) -> bool:
    return record.keys() >= {"id", "timestamp", "instructions"} and "messages" not in record


def _unwrapped(record: Object) -> tuple[str, Object, object]:
    """Return a record's type, payload and time. Codex's first versions wrote the header and the items bare."""
    if "payload" in record:
        return text(record.get("type")), mapping(record["payload"]), record.get("timestamp")
    return "session_meta" if _is_bare_header(record) else "response_item", record, record.get("timestamp")


def _matters(entry: tuple[str, Object, object]) -> bool:
    kind, payload, _ = entry
    return kind in ("session_meta", "turn_context", "response_item", "compacted") or payload.get("type") in _SPOKEN


def _pieces(item: Object) -> list[Object]:
    content = item.get("content")
    return [{"text": content}] if isinstance(content, str) else objects(content) + objects(item.get("summary"))


def _as_item(event: object, words: str) -> Object:
    """Make an item of an event that no item repeats, or of a compaction's summary, which is sent as the user's."""
    if event == "agent_reasoning":
        return {"type": "reasoning", "summary": [{"text": words}]}
    return {"type": "message", "role": "assistant" if event == "agent_message" else "user", "content": words}
