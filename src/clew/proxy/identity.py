"""What a request says of the conversation that it belongs to, and of its user."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from clew.formats.recording import parts
from clew.formats.source import Object, dig, from_json, mapping, objects, text
from clew.proxy.routes import ANTHROPIC, RESPONSES, Route
from clew.trace.masking import KEYED, mask, stand_in
from clew.trace.refs import ID_LIMIT
from clew.trace.users import is_name, named_user, sent_name

_ID_HEADERS = ("thread-id", "session-id", "x-session-id", "x-conversation-id", "x-claude-code-session-id")
_ID_METADATA = ("conversation_id", "session_id", "thread_id")
_SIDE_KINDS = ("auxiliary", "compaction", "prewarm", "memory", "thread_title")
# How Claude Code opens its requests for a summary and for a suggestion, where no header gives their kind.
_SIDE_OPENINGS = ("CRITICAL: Respond with TEXT ONLY", "[SUGGESTION MODE")
_DEVICE = re.compile(r"user_(\w+?)_account_([\w-]*?)_session_[\w-]+")  # as Claude Code wrote it before it took to JSON
_ACCOUNT_FIELDS = ("user_id", "userId", "id", "email")
_KEY_HEADERS = ("authorization", "x-api-key", "api-key")
SHORTEST_KEY = 8  # characters; a shorter one is a local server's dummy


class Identity(NamedTuple):
    run: str | None = None
    conversation: str | None = None
    aside: bool = False  # a call that a coding agent makes beside its work, as for a title or a summary
    session: str | None = None  # a coding agent's
    user: str | None = None
    device: str | None = None  # a digest of the installation that a coding agent names in place of a user


def identify(route: Route, headers: Mapping[str, str], fields: Object) -> Identity:
    """Return a request's run and user. The header comes first, then the protocol's own field for the end user."""
    given = [fields.get("safety_identifier"), fields.get("user"), dig(fields, "metadata", "user_id")]
    device = next(filter(None, map(_device, given)), None)
    user = named_user(headers) or next(filter(None, (_name(one) for one in given if not _device(one))), "")
    return _conversation(route, headers, fields)._replace(user=_unkeyed(user, headers) or None, device=device)


def _name(given: Any) -> str:
    """Some front ends send a number, or the whole account, as an object or as JSON."""
    if account := _described(given):
        given = next(filter(None, map(account.get, _ACCOUNT_FIELDS)), None) or json.dumps(account, sort_keys=True)
    return sent_name(str(given)) if type(given) in (str, int) else ""


def _device(given: Any) -> str | None:
    """Claude Code's field differs in every session. Only its installation and account say who is there."""
    if not isinstance(given, str):
        return None
    if (described := _described(given)).keys() >= {"device_id", "session_id"} and "user_id" not in described:
        return stand_in(text(described["device_id"]) + text(described.get("account_uuid")))
    return stand_in(found[1] + found[2]) if (found := _DEVICE.fullmatch(given)) else None


def _described(given: Any) -> Object:
    return mapping(from_json(given) if isinstance(given, str) and given.startswith("{") else given)


def _unkeyed(user: str, headers: Mapping[str, str]) -> str:
    """A name that holds the request's key, or that could not be kept as it is, gives way to its digest."""
    keys = (headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS)
    is_keyed = any(len(key) >= SHORTEST_KEY and key in user for key in keys)
    return stand_in(user) if user and (is_keyed or not is_name(user)) else user


def _conversation(route: Route, headers: Mapping[str, str], fields: Object) -> Identity:
    """A coding agent's run has the id that its hooks and its transcript give it."""
    if named := headers.get("x-clew-run"):
        return Identity(named)
    if session := _session(route, headers, fields):
        aside = _is_aside(route, headers, fields)
        return Identity(None, session, True, session) if aside else Identity(session, session=session)
    if (held := route.held(fields)) and (conversation := _usable([held.conversation])):
        return Identity(conversation)
    metadata = mapping(fields.get("metadata"))
    # Not `prompt_cache_key`, which providers advise sharing between all requests that begin alike.
    return Identity(None, _usable([*map(headers.get, _ID_HEADERS), *map(metadata.get, _ID_METADATA)]))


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
    return next((mask(id, KEYED) for id in usable if id), None)  # the store masks the other kinds
