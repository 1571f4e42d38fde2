"""What a request says of the conversation that it belongs to."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from clew.formats.recording import parts
from clew.formats.source import Object, dig, from_json, mapping, objects, text
from clew.proxy.routes import ANTHROPIC, RESPONSES, Route
from clew.trace import keyed_secrets
from clew.trace.masking import mask
from clew.trace.refs import ID_LIMIT

_ID_HEADERS = ("thread-id", "session-id", "x-session-id", "x-conversation-id", "x-claude-code-session-id")
_ID_METADATA = ("conversation_id", "session_id", "thread_id")
_SIDE_KINDS = ("auxiliary", "compaction", "prewarm", "memory", "thread_title")
# How Claude Code opens its requests for a summary and for a suggestion, where no header gives their kind.
_SIDE_OPENINGS = ("CRITICAL: Respond with TEXT ONLY", "[SUGGESTION MODE")


class Identity(NamedTuple):
    run: str | None = None
    conversation: str | None = None
    aside: bool = False  # a call that a coding agent makes beside its work, as for a title or a summary


def identify(route: Route, headers: Mapping[str, str], fields: Object) -> Identity:
    """A coding agent's run has the id that its hooks and its transcript give it."""
    if named := headers.get("x-clew-run"):
        return Identity(named)
    if session := _session(route, headers, fields):
        return Identity(None, session, aside=True) if _is_aside(route, headers, fields) else Identity(session)
    if (held := route.held(fields)) and (conversation := _usable([held.conversation])):
        return Identity(conversation)
    metadata = mapping(fields.get("metadata"))
    given = [*map(headers.get, _ID_HEADERS), *map(metadata.get, _ID_METADATA), fields.get("prompt_cache_key")]
    return Identity(None, _usable(given))


def _session(route: Route, headers: Mapping[str, str], fields: Object) -> str | None:
    """A subagent's id follows its session's."""
    if route is RESPONSES:
        agent = _usable([headers.get("thread-id"), headers.get("thread_id")])
        session = agent and _usable([headers.get("session-id"), headers.get("session_id"), agent])
    elif route is ANTHROPIC:
        user = from_json(dig(fields, "metadata", "user_id"))
        session = _usable([headers.get("x-claude-code-session-id"), dig(user, "session_id")])
        agent = headers.get("x-claude-code-agent-id")
    else:
        return None
    return _usable([f"{session}.{agent}"]) if session and agent not in (None, session) else session


def _is_aside(route: Route, headers: Mapping[str, str], fields: Object) -> bool:
    """The agent says so, or the request shows it: the model has no tool that the agent would run."""
    if route is RESPONSES:
        turn = mapping(from_json(headers.get("x-codex-turn-metadata")))
        return turn.get("request_kind") in _SIDE_KINDS or turn.get("thread_source") in _SIDE_KINDS
    if kind := headers.get("x-claude-code-request-class"):
        return kind in _SIDE_KINDS
    asked = next((one for one in reversed(objects(fields["messages"])) if one.get("role") == "user"), {})
    if any(text(part.get("text")).startswith(_SIDE_OPENINGS) for part in parts(asked.get("content"))):
        return True
    return not (fields.get("thread") or any("input_schema" in tool for tool in objects(fields.get("tools"))))


def _usable(ids: Iterable[Any]) -> str | None:
    usable = (id.strip() for id in ids if isinstance(id, str) and id.isprintable() and len(id) <= ID_LIMIT)
    return next((mask(id, keyed_secrets.spans) for id in usable if id), None)  # the store masks the other kinds
