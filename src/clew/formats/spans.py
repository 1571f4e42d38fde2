"""OpenTelemetry spans, from OTLP JSON, Tempo, Jaeger or an SDK's own dump."""

from typing import Any, NamedTuple

from clew.formats.source import Object, dig, objects, text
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
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return list(map(_value, objects(dig(value, "arrayValue", "values"))))
    if "kvlistValue" in value:
        return _attributes(dig(value, "kvlistValue", "values"))
    return next(iter(value.values()), None)


def _hex(id: Any) -> str:
    return f"{id:032x}" if isinstance(id, int) else text(id).removeprefix("0x")
