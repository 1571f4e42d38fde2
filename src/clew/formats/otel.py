"""OpenTelemetry GenAI spans. A conversation, or failing that a trace, is a run."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from clew.formats import lists
from clew.formats.genai import ADK, reply_in, request_in
from clew.formats.openai import Message
from clew.formats.recording import Draft, Recording, output, said
from clew.formats.source import Object, Source, text
from clew.formats.spans import Span, spans_in

_TOOL_ARGUMENTS = "gen_ai.tool.call.arguments", "gen_ai.tool.args", f"{ADK}.tool_call_args"
_TOOL_RESULT = "gen_ai.tool.call.result", "gen_ai.output", f"{ADK}.tool_response"


def detect(record: Object) -> bool:
    return any(span.trace and span.id for span in spans_in(record))


def read(source: Source) -> Iterator[Recording]:
    spans = list({(span.trace, span.id): span for record in source for span in spans_in(record)}.values())
    conversations = {span.trace: id for span in spans if (id := text(span.attributes.get("gen_ai.conversation.id")))}
    exchanges = {(span.trace, span.id): found for span in spans if any(found := _exchange(span))}
    outer = _enclosing(spans, set(exchanges))
    drafts: defaultdict[str, Draft] = defaultdict(Draft)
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
    """The spans around any of `inner`. An agent, its framework and its client each record the same exchange."""
    parents = {(span.trace, span.id): (span.trace, span.parent) for span in spans}
    found: set[tuple[str, str]] = set()
    while inner := {parents[key] for key in inner if key in parents} - found:
        found |= inner
    return found


def _add_exchange(draft: Draft, span: Span, request: list[Message], reply: list[Message]) -> None:
    """A request repeats the history, so only what follows its last known reply can be new."""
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


def _add_tool(draft: Draft, span: Span) -> None:
    name, own = span.attributes.get("gen_ai.tool.name"), text(span.attributes.get("gen_ai.tool.call.id"))
    arguments, returned = _attribute(span, *_TOOL_ARGUMENTS), _attribute(span, *_TOOL_RESULT)
    if returned is None and not span.failed:
        return  # content was not captured here; the next request may have it
    id = own if own in draft.unanswered else draft.waiting(name)
    id = id or draft.call(draft.say("assistant", None, span.start), own, name, arguments)
    if draft.unanswered[id]["arguments"] == "{}":  # some frameworks record them on the tool's span alone
        draft.unanswered[id]["arguments"] = text(arguments) or "{}"
    draft.result(id, output(returned), span.end, span.failed)


def _asked(draft: Draft, id: str) -> str:
    """The call that a result in a request answers, unless a tool's span has answered it."""
    return (id if id in draft.unanswered else "") if id else draft.waiting()


def _gist(message: Message) -> tuple[str, ...]:
    names = (call["function"]["name"] for call in message.get("tool_calls", []))
    return message["role"], said(message["content"]).strip(), *names


def _is_tool(span: Span) -> bool:
    return span.attributes.get("gen_ai.operation.name") == "execute_tool"


def _attribute(span: Span, *names: str) -> Any:
    return next((span.attributes[name] for name in names if name in span.attributes), None)
