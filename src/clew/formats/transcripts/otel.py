"""OpenTelemetry GenAI spans. A conversation, or failing that a trace, is a run."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from clew.decoding import Object, dig, from_json, objects, text
from clew.formats.messages import Message
from clew.formats.recording import Recording, RunBuilder, image, inline, joined, output, said
from clew.formats.source import Source
from clew.formats.transcripts import gemini, lists
from clew.times import iso


class Span(NamedTuple):
    trace: str
    id: str
    parent: str
    start: str
    end: str
    attributes: Object
    failed: bool


def spans_in(record: Object) -> list[Span]:
    if "context" in record or "spanId" in record or "spanID" in record:
        return [_span(record)]
    holders = "resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "data", "spans"
    return [span for holder in holders for inner in objects(record.get(holder)) for span in spans_in(inner)]


def _span(span: Object) -> Span:
    attributes = _attributes(span.get("attributes") or span.get("tags"))
    for event in objects(span.get("events")):  # messages may be kept apart, in an event
        attributes = _attributes(event.get("attributes")) | attributes
    parents = [span.get("parentSpanId"), span.get("parent_id"), dig(span, "parent", "span_id")]
    parents += [reference.get("spanID") for reference in objects(span.get("references"))]
    start = iso(span.get("startTimeUnixNano") or span.get("startTime") or span.get("start_time"))
    status = text(dig(span, "status", "code") or dig(span, "status", "status_code")).lower()
    return Span(
        trace=_hex(span.get("traceId") or span.get("traceID") or dig(span, "context", "trace_id")),
        id=_hex(span.get("spanId") or span.get("spanID") or dig(span, "context", "span_id")),
        parent=_hex(next(filter(None, parents), None)),
        start=start,
        end=iso(span.get("endTimeUnixNano") or span.get("end_time")) or start,
        attributes=attributes,
        failed=status in ("2", "error", "status_code_error") or attributes.get("error") is True,
    )


def _attributes(given: Any) -> Object:
    if isinstance(given, dict):
        return given
    return {text(pair.get("key")): _value(pair.get("value")) for pair in objects(given)}


def _value(value: Any) -> Any:
    """Unwrap a value. OTLP puts each in an object that names its type."""
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return list(map(_value, objects(dig(value, "arrayValue", "values"))))
    if "kvlistValue" in value:
        return _attributes(dig(value, "kvlistValue", "values"))
    return next(iter(value.values()), None)


def _hex(id: Any) -> str:
    return f"{id:032x}" if isinstance(id, int) else text(id).removeprefix("0x")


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
    draft = RunBuilder()
    for message in given:
        if "parts" in message:
            _add_parts(draft, text(message.get("role")) or role, objects(message["parts"]))
        else:
            lists.add(draft, {"role": role, **{field: message[field] for field in message.keys() - {"finish_reason"}}})
    if all(message["role"] == "system" for message in draft.messages):
        for entry in adk:
            gemini.add(draft, entry, set())
    return draft.messages


def _add_parts(draft: RunBuilder, role: str, pieces: list[Object]) -> None:
    kinds: defaultdict[str, list[Object]] = defaultdict(list)
    for piece in pieces:
        kind = text(piece.get("type"))
        kinds[kind if kind in ("tool_call", "tool_call_response", "reasoning", "thinking") else "content"].append(piece)
    for result in kinds.pop("tool_call_response", []):
        draft.result(result.get("id"), output(result.get("response", result.get("result"))), None)
    if kinds:
        reasoning = joined(piece.get("content") for piece in kinds["reasoning"] + kinds["thinking"])
        message = draft.say(role, list(map(_part, kinds["content"])), None, reasoning)
        for call in kinds["tool_call"]:
            draft.call(message, call.get("id"), call.get("name"), call.get("arguments"))


def _part(piece: Object) -> Any:
    if piece.get("type") == "blob":
        return inline(piece.get("mime_type"), piece.get("content"))
    if piece.get("type") == "uri" and piece.get("modality") == "image":
        return image(text(piece.get("uri")))
    return text(piece.get("content", piece.get("text"))) if piece.get("type") == "text" else piece


def _numbered(attributes: Object, prefix: str) -> list[Object]:
    """Rebuild a list that was flattened into names such as `gen_ai.prompt.2.tool_calls.0.name`."""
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


_TOOL_ARGUMENTS = "gen_ai.tool.call.arguments", "gen_ai.tool.args", f"{ADK}.tool_call_args"
_TOOL_RESULT = "gen_ai.tool.call.result", "gen_ai.output", f"{ADK}.tool_response"


def detect(record: Object) -> bool:
    return any(span.trace and span.id for span in spans_in(record))


def read(source: Source) -> Iterator[Recording]:
    spans = list({(span.trace, span.id): span for record in source for span in spans_in(record)}.values())
    conversations = {span.trace: id for span in spans if (id := text(span.attributes.get("gen_ai.conversation.id")))}
    exchanges = {(span.trace, span.id): found for span in spans if any(found := _exchange(span))}
    outer = _enclosing(spans, set(exchanges))
    drafts: defaultdict[str, RunBuilder] = defaultdict(RunBuilder)
    for span in sorted(spans, key=lambda span: span.start):
        draft, key = drafts[conversations.get(span.trace, span.trace)], (span.trace, span.id)
        if _is_tool(span):
            _add_tool(draft, span)
        elif key in exchanges and key not in outer:
            _add_exchange(draft, span, *exchanges[key])
    return (draft.finish(id) for id, draft in drafts.items())


def _exchange(span: Span) -> tuple[list[Message], list[Message]]:
    return ([], []) if _is_tool(span) else (request_in(span.attributes), reply_in(span.attributes))


def _enclosing(spans: list[Span], inner: set[tuple[str, str]]) -> set[tuple[str, str]]:
    """Return the spans around any of `inner`. An agent, its framework and its client each record one exchange."""
    parents = {(span.trace, span.id): (span.trace, span.parent) for span in spans}
    found: set[tuple[str, str]] = set()
    while inner := {parents[key] for key in inner if key in parents} - found:
        found |= inner
    return found


def _add_exchange(draft: RunBuilder, span: Span, request: list[Message], reply: list[Message]) -> None:
    """Add what is new in an exchange: its request repeats the history as far as the last known reply."""
    known = {_gist(message) for message in draft.messages if message["role"] in ("assistant", "system")}
    replies = [i for i, message in enumerate(request) if message["role"] == "assistant" and _gist(message) in known]
    pending = list(takewhile(lambda message: message["role"] != "assistant", reversed(draft.messages)))
    repeated = {_gist(message) for message in pending} | {gist for gist in known if gist[0] == "system"}
    for message in request[replies[-1] + 1 if replies else 0 :]:
        if message["role"] != "tool" and _gist(message) not in repeated:
            lists.add(draft, {**message, "timestamp": span.start})
        elif message["role"] == "tool" and (id := _asked(draft, message["tool_call_id"])):
            draft.result(id, message["content"], span.start)
    for message in reply:
        lists.add(draft, {**message, "timestamp": span.end})
    draft.model = _attribute(span, "gen_ai.response.model", "gen_ai.request.model") or draft.model


def _add_tool(draft: RunBuilder, span: Span) -> None:
    name, own = span.attributes.get("gen_ai.tool.name"), text(span.attributes.get("gen_ai.tool.call.id"))
    arguments, returned = _attribute(span, *_TOOL_ARGUMENTS), _attribute(span, *_TOOL_RESULT)
    if returned is None and not span.failed:
        return  # content was not captured here; the next request may have it
    id = own if own in draft.unanswered else draft.waiting(name)
    id = id or draft.call(draft.say("assistant", None, span.start), own, name, arguments)
    if draft.unanswered[id]["arguments"] == "{}":  # some frameworks record them on the tool's span alone
        draft.unanswered[id]["arguments"] = text(arguments) or "{}"
    draft.result(id, output(returned), span.end, span.failed or None)


def _asked(draft: RunBuilder, id: str) -> str:
    """Return the call that a result in a request answers, unless a tool's span has answered it."""
    return (id if id in draft.unanswered else "") if id else draft.waiting()


def _gist(message: Message) -> tuple[str, ...]:
    names = (call["function"]["name"] for call in message.get("tool_calls", []))
    return message["role"], said(message["content"]).strip(), *names


def _is_tool(span: Span) -> bool:
    return span.attributes.get("gen_ai.operation.name") == "execute_tool"


def _attribute(span: Span, *names: str) -> Any:
    return next((span.attributes[name] for name in names if name in span.attributes), None)
