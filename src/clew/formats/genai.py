"""The messages in a span's attributes, in the spellings that the GenAI conventions have had."""

from collections import defaultdict
from typing import Any

from clew.formats import gemini, lists
from clew.formats.openai import Message
from clew.formats.recording import Draft, image, inline, joined, output
from clew.formats.source import Object, dig, from_json, objects, text

ADK = "gcp.vertex.agent"


def request_in(attributes: Object) -> list[Message]:
    adk = from_json(attributes.get(f"{ADK}.llm_request"))
    rules = from_json(attributes.get("gen_ai.system_instructions")) or dig(adk, "config", "system_instruction")
    system = [{"role": "system", "parts" if objects(rules) else "content": rules}] if rules else []
    given = objects(from_json(attributes.get("gen_ai.input.messages"))) or _numbered(attributes, "gen_ai.prompt.")
    return _messages(system + given, objects(dig(adk, "contents")), "user")


def reply_in(attributes: Object) -> list[Message]:
    given = objects(from_json(attributes.get("gen_ai.output.messages"))) or _numbered(attributes, "gen_ai.completion.")
    adk = dig(from_json(attributes.get(f"{ADK}.llm_response")), "content")
    return _messages(given or _any_agent(attributes.get("gen_ai.output")), objects([adk]), "assistant")


def _messages(given: list[Object], adk: list[Object], role: str) -> list[Message]:
    draft = Draft()
    for message in given:
        if "parts" in message:
            _add_parts(draft, text(message.get("role")) or role, objects(message["parts"]))
        else:
            lists.add(draft, {"role": role, **{field: message[field] for field in message.keys() - {"finish_reason"}}})
    if all(message["role"] == "system" for message in draft.messages):
        for entry in adk:
            gemini.add(draft, entry, set())
    return draft.messages


def _add_parts(draft: Draft, role: str, pieces: list[Object]) -> None:
    kinds: defaultdict[str, list[Object]] = defaultdict(list)
    for piece in pieces:
        kind = text(piece.get("type"))
        kinds[kind if kind in ("tool_call", "tool_call_response", "reasoning", "thinking") else "content"].append(piece)
    for result in kinds.pop("tool_call_response", []):
        draft.result(result.get("id"), output(result.get("response", result.get("result"))), None)
    if kinds:
        reasoning = joined(piece.get("content") for piece in kinds["reasoning"] + kinds["thinking"])
        message = draft.say(role, list(map(_content, kinds["content"])), None, reasoning)
        for call in kinds["tool_call"]:
            draft.call(message, call.get("id"), call.get("name"), call.get("arguments"))


def _content(piece: Object) -> Any:
    if piece.get("type") == "blob":
        return inline(piece.get("mime_type"), piece.get("content"))
    if piece.get("type") == "uri" and piece.get("modality") == "image":
        return image(text(piece.get("uri")))
    return text(piece.get("content", piece.get("text"))) if piece.get("type") == "text" else piece


def _numbered(attributes: Object, prefix: str) -> list[Object]:
    """A list that was flattened into names such as `gen_ai.prompt.2.tool_calls.0.name`."""
    rows: defaultdict[str, Object] = defaultdict(dict)
    for name, value in attributes.items():
        number, _, field = name.removeprefix(prefix).partition(".")
        if name.startswith(prefix) and number.isdecimal():
            rows[number.zfill(9)][field] = value
    return [
        {field: value for field, value in row.items() if "." not in field} | _with_calls(row)
        for _, row in sorted(rows.items())
    ]


def _with_calls(row: Object) -> Object:
    calls = _numbered(row, "tool_calls.")
    return {"tool_calls": calls} if calls else {}


def _any_agent(written: Any) -> list[Object]:
    """any-agent writes a reply as its text, or as a list of its calls."""
    calls = [call for call in objects(from_json(written)) if "tool.name" in call]
    if calls:
        return [{"tool_calls": [{"name": call["tool.name"], "arguments": call.get("tool.args")} for call in calls]}]
    return [{"content": text(written)}] if written else []
