"""Which run a recording is: ids that stay the same as a file grows or moves, and differ where conversations do."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from clew.errors import ClewError
from clew.formats.messages import Message, read_message
from clew.formats.recording import Recording
from clew.store.history import digest
from clew.store.refs import checked_id, is_session
from clew.store.secrets.masking import mask, stand_in
from clew.store.step import Step, role_named

NAME_LENGTH, DIGEST_LENGTH = 60, 8  # characters; an id is repeated in every ref


def named(recording: Recording, stem: str) -> Recording:
    name = recording.id or stem
    recording = recording._replace(named_by_secret=mask(name) != name)
    try:
        checked_id(recording.id)
    except ClewError:
        return recording._replace(id=_marked(name, recording.messages, "user"))
    return recording


def under_stored_id(recording: Recording, exists: Callable[[str], bool]) -> Recording:
    """Earlier releases stored a subagent of Codex or Gemini CLI under its own id, without its session's."""
    if recording.named_by_secret and not exists(recording.id):
        return recording._replace(id=stand_in(recording.id))
    own = recording.id.rpartition(".")[2]
    return recording._replace(id=own) if is_session(own) and exists(own) and not exists(recording.id) else recording


def id_beside(recording: Recording, stored: list[Step]) -> str:
    """Return the recording's id, or a new one if the steps stored under it are another conversation's."""
    if not stored or _is_same(recording, stored):
        return recording.id
    return _marked(recording.id, recording.messages, "assistant")


def is_among(recording: Recording, stored: list[Step]) -> bool:
    """Whether every message is stored. Two renderings of one run would otherwise rewrite each other at each import."""
    if len(recording.messages) > len(stored):
        return False
    return Counter(read_message(message).step.key for message in recording.messages) <= Counter(s.key for s in stored)


def _is_same(recording: Recording, stored: list[Step]) -> bool:
    asks, replies = ([step.key for step in stored if step.role == role] for role in ("user", "assistant"))
    same_ask = not asks or not set(asks).isdisjoint(_keys(recording.messages, "user"))
    if is_session(recording.id) and (same_ask or not replies):
        return True  # each entry point words the replies in its own way
    first = next(_keys(recording.messages, "assistant"), None)
    if first is None or not replies or replies == [stored[-1].key]:  # a lone last reply may have been half written
        return same_ask or first in replies
    # Trials of one task share their asks, and often their last words. The first reply tells them apart.
    return first in replies or replies[0] in _keys(recording.messages, "assistant")


def _keys(messages: Iterable[Message], role: str) -> Iterator[str]:
    return (read_message(message).step.key for message in messages if role_named(str(message.get("role"))) == role)


def _marked(name: str, messages: list[Message], role: str) -> str:
    """Return the name with a digest of the messages, as far as the first from `role`."""
    end = next((i for i, message in enumerate(messages, 1) if message.get("role") == role), len(messages))
    opening = [[message.get(field) for field in ("role", "content", "tool_calls")] for message in messages[:end]]
    plain = re.sub(r"[^\w.-]+", "-", name)[:NAME_LENGTH]
    return f"{plain}-{digest(json.dumps([name, opening]))[:DIGEST_LENGTH]}"
