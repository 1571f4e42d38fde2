"""Gemini CLI's chats: one JSON object, or a log of records that amend each other. Also Gemini's own `parts`."""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from clew.decoding import Object, dig, mapping, objects, text
from clew.formats.recording import Recording, RunBuilder, image, inline, joined, output
from clew.formats.source import Source
from clew.store.refs import is_session

ACKNOWLEDGED = "Got it. Thanks for the additional context!"  # what Gemini CLI has the model say to its own summary
_FROM_HOOKS = re.compile(r"\s*<hook_context>[^<>]*</hook_context>\s*")  # it escapes what stands between the tags
_ROLES = {"user": "user", "gemini": "assistant", "model": "assistant"}  # the rest are notices on the screen
_PENDING = ("validating", "scheduled", "awaiting_approval", "executing")
_CALL, _RESPONSE = ("functionCall", "function_call"), ("functionResponse", "function_response")


def detect(record: Object) -> bool:
    headed = "sessionId" in record and ("projectHash" in record or "startTime" in record)
    return headed or any(map(_is_entry, [record, *_listed(record)]))


def read(source: Source) -> Iterator[Recording]:
    header: Object = {}
    entries: dict[str | int, Object] = {}
    unnamed, is_copy = count(), False
    for record in source:
        # After a summary, the messages that were kept are written again under new ids.
        is_copy = "type" in record and (is_copy or is_acknowledgement(record))
        if is_copy:
            continue
        if "$rewindTo" in record:
            while text(record["$rewindTo"]) in entries:
                entries.popitem()
        elif "$patch" in record:
            for patch in [mapping(record["$patch"]), *objects(dig(record, "$patch", "updates"))]:
                _amend(entries.get(text(patch.get("id")), {}), patch)
        elif "type" in record or "role" in record:
            entries[text(record.get("id")) or next(unnamed)] = record
        else:
            if header.get("sessionId") and record.get("sessionId") not in (None, header["sessionId"]):
                yield _recording(header, entries, source.path.parent.name)
                header, entries = {}, {}
            # A new list of messages follows a compaction. Those that it leaves out were still said.
            fields = mapping(record.get("$set", record))
            entries |= {text(entry.get("id")) or next(unnamed): entry for entry in _listed(fields)}
            header |= fields
    yield _recording(header, entries, source.path.parent.name)


def is_acknowledgement(record: Object) -> bool:
    return record.get("type") == "gemini" and record.get("content") == [{"text": ACKNOWLEDGED}]


def without_hooks(words: str) -> str:
    """Remove what a hook added, which is neither the user's word nor the tool's."""
    return _FROM_HOOKS.sub("\n", words).strip() if "<hook_context>" in words else words


def add(draft: RunBuilder, entry: Object, answered: set[str]) -> None:
    """Add one entry. A result may be written twice, with its call and as the user's turn, so `answered` has ids."""
    role = _ROLES.get(text(entry.get("type") or entry.get("role")))
    if role is None:
        return
    time = entry.get("timestamp") or entry.get("ts")
    pieces = _pieces(entry.get("content") or entry.get("parts"))
    for piece in pieces:
        if (response := _field(piece, _RESPONSE)) and text(response.get("id")) not in answered:
            draft.result(response.get("id") or draft.waiting(response.get("name")), _content([piece]), time)
    thoughts = [": ".join(map(text, _given(one, "subject", "description"))) for one in objects(entry.get("thoughts"))]
    reasoning = joined(thoughts or [piece.get("text") for piece in pieces if piece.get("thought")])
    calls = objects(entry.get("toolCalls")) or [call for piece in pieces if (call := _field(piece, _CALL))]
    content = _content([piece for piece in pieces if not (piece.get("thought") or _field(piece, _CALL + _RESPONSE))])
    if not (content or reasoning or calls):
        return
    message = draft.say(role, content, time, reasoning)
    draft.model = entry.get("model") or draft.model
    ids = [draft.call(message, call.get("id"), call.get("name"), call.get("args")) for call in calls]
    for id, call in zip(ids, calls, strict=True):
        if call.get("status") in _PENDING and not call.get("result"):
            continue
        if returned := _content(_pieces(call.get("result"))) or call.get("resultDisplay") or call.get("status"):
            failed = call.get("status") in ("error", "cancelled") or None
            draft.result(id, returned, call.get("timestamp") or time, failed)
            answered.add(id)


def _recording(header: Object, entries: dict[str | int, Object], folder: str) -> Recording:
    draft, answered = RunBuilder(), set[str]()
    draft.model = dig(header, "meta", "model")
    for entry in entries.values():
        add(draft, entry, answered)
    id = header.get("sessionId")
    if header.get("kind") == "subagent" and is_session(folder):  # it is kept in a folder named for its session
        id = f"{folder}.{id}"
    return draft.finish(id, started=header.get("startTime") or header.get("start_time"))


def _amend(entry: Object, patch: Object) -> None:
    calls = {text(call.get("id")): call for call in objects(entry.get("toolCalls"))}
    for change in objects(patch.get("toolCalls")):
        calls.setdefault(text(change.get("id")), {}).update(change)
    entry.update(patch, toolCalls=list(calls.values()))


def _content(pieces: list[Object]) -> list[Any]:
    content: list[Any] = []
    for piece in pieces:
        if response := _field(piece, _RESPONSE):
            body = response.get("response")
            if error := dig(body, "error"):
                content.append(f"Error: {text(error).removeprefix('Error: ')}")
            else:
                returned = output(dig(body, "output") if mapping(body).keys() == {"output"} else body)
                content += returned if isinstance(returned, list) else [without_hooks(returned)]
        elif data := _field(piece, ("inlineData", "inline_data")):
            content.append(inline(data.get("mimeType") or data.get("mime_type"), data.get("data")))
        elif text(dig(piece, "fileData", "mimeType")).startswith("image/"):
            content.append(image(text(dig(piece, "fileData", "fileUri"))))
        elif "<hook_context>" in text(piece.get("text")):
            content += filter(None, [without_hooks(text(piece["text"]))])
        elif not text(piece.get("text")).lstrip().startswith("<loaded_context>"):  # rule files, ahead of a task
            content.append(piece)
    return content


def _pieces(content: Any) -> list[Object]:
    listed = content if isinstance(content, list) else [content]
    return [piece if isinstance(piece, dict) else {"text": text(piece)} for piece in listed if piece]


def _field(piece: Object, spellings: tuple[str, ...]) -> Object:
    return mapping(next(iter(_given(piece, *spellings)), None))


def _given(record: Object, *fields: str) -> list[Any]:
    return list(filter(None, map(record.get, fields)))


def _listed(record: Object) -> list[Object]:
    return objects(record.get("messages") or record.get("history") or record.get("contents"))


def _is_entry(record: Object) -> bool:
    if "role" in record:
        return "content" not in record and any("type" not in part for part in objects(record.get("parts")))
    return record.get("type") in ("user", "gemini") and record.keys() >= {"id", "content"}
