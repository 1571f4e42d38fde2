"""The record of requests to language models, and the daily cap that every process counts from it.

The record has a JSON line for each request, in a document for each day (UTC).
"""

import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from clew.decoding import strings
from clew.errors import ClewError, OverBudget
from clew.store.interfaces import Cursor, Lock, Space
from clew.store.secrets.masking import mask, mask_json
from clew.store.store import Store

Message = dict[str, Any]  # as Chat Completions has it
CallOutcome = Literal["ok", "tools", "invalid", "refused", "timeout", "error"]
Count = Annotated[int, msgspec.Meta(ge=0)]  # so that no line can earn spending back


class ModelCall(msgspec.Struct, frozen=True, kw_only=True):
    time: str
    id: str  # shared by the requests of one `complete` or `work`
    purpose: str
    model: str
    outcome: CallOutcome
    seconds: float
    tokens_in: Count = 0
    tokens_out: Count = 0
    tokens_cached: Count = 0  # part of `tokens_in`
    estimated: bool = False
    dollars: Annotated[float, msgspec.Meta(ge=0)] | None = None
    reason: str = ""  # why it failed, or why its reply was not accepted
    tools: list[dict[str, Any]] = []
    prompt: list[Message] = []
    reply: Message | None = None
    user: str = ""  # for whom it was made; empty for the owner


class Clock(NamedTuple):
    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    sleep: Callable[[float], object] = time.sleep


class Spending(msgspec.Struct):
    day: str
    purpose: str
    model: str
    requests: int = 0
    failed: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    tokens_cached: int = 0
    estimated: bool = False
    dollars: float | None = None


class DailyCap:
    def __init__(self, store: Store, clock: Clock | None = None) -> None:
        self._store, self._clock = store, clock or Clock()
        self._lock = threading.Lock()
        self._day, self._tokens, self._dollars = "", 0, 0.0
        self._cursor: Cursor | None = None

    def spent(self) -> tuple[int, float]:
        """Return today's tokens and dollars. Only what was recorded since the last time is read."""
        with self._lock:
            day = self._clock.now().date().isoformat()
            new = self._store.documents.lines(Space.CALLS, f"{day}.jsonl", self._cursor if day == self._day else None)
            if new.restarted or day != self._day:
                self._day, self._tokens, self._dollars = day, 0, 0.0
            self._cursor = new.cursor
            for call in filter(None, map(_decode, new.lines)):
                self._tokens += call.tokens_in + call.tokens_out
                self._dollars += call.dollars or 0
            return self._tokens, self._dollars

    def allow(self, prompt_tokens: int) -> None:
        tokens, dollars = self.spent()
        settings = self._store.settings
        if tokens + prompt_tokens > settings.llm_tokens_a_day:
            raise OverBudget(
                f"language models have used {tokens:,} of today's {settings.llm_tokens_a_day:,} tokens, and this "
                f"request needs about {prompt_tokens:,}; wait for midnight UTC, or raise $CLEW_LLM_TOKENS_A_DAY"
            )
        if settings.llm_dollars_a_day is not None and dollars >= settings.llm_dollars_a_day:
            raise OverBudget(
                f"language models have cost ${dollars:.2f} of today's ${settings.llm_dollars_a_day:.2f}; "
                "wait for midnight UTC, or raise $CLEW_LLM_DOLLARS_A_DAY"
            )


def record(store: Store, call: ModelCall) -> None:
    masked = msgspec.structs.replace(
        call, reason=mask(call.reason), prompt=mask_json(call.prompt), reply=mask_json(call.reply)
    )
    line = json.dumps(msgspec.to_builtins(masked), ensure_ascii=False).encode(errors="replace")
    with _writing(store):
        store.documents.append(Space.CALLS, f"{call.time[:10]}.jsonl", line)


def read_calls(store: Store, since: str = "") -> Iterator[ModelCall]:
    """Yield every readable record, or those from a day on."""
    for key in _days(store):
        yield from filter(None, map(_decode, store.documents.lines(Space.CALLS, key).lines)) if key >= since else ()


def spending(store: Store, days: int) -> list[Spending]:
    """Add up the latest days' calls by day, purpose and model, oldest first."""
    rows: dict[tuple[str, str, str], Spending] = {}
    for call in read_calls(store, (datetime.now(UTC) - timedelta(days - 1)).date().isoformat()):
        key = call.time[:10], call.purpose, call.model
        row = rows.setdefault(key, Spending(*key))
        row.requests += 1
        row.failed += call.outcome not in ("ok", "tools")
        row.tokens_in += call.tokens_in
        row.tokens_out += call.tokens_out
        row.tokens_cached += call.tokens_cached
        row.estimated |= call.estimated
        if call.dollars is not None:
            row.dollars = (row.dollars or 0) + call.dollars
    return [rows[key] for key in sorted(rows)]


def blank_calls(store: Store, texts: Iterable[str], *, user: str = "", dry_run: bool = False) -> int:
    """Blank the texts of each record that holds any of `texts` or is that user's, and count them. Spending stays."""
    wanted = {form for text in texts if text.strip() for form in _forms(text)}
    count = 0
    for key in _days(store):
        with _writing(store):
            before = (store.documents.get(Space.CALLS, key) or b"").splitlines(keepends=True)
            after = [_blanked(line, wanted, user) for line in before]
            count += sum(old != new for old, new in zip(before, after, strict=True))
            if after != before and not dry_run:
                store.documents.put(Space.CALLS, key, b"".join(after))
    return count


def _forms(text: str) -> set[str]:
    """Return a text as given and as masked, each also as it stands inside the JSON of a reply or of arguments."""
    plain = {text, mask(text)}
    return plain | {json.dumps(form, ensure_ascii=only)[1:-1] for form in plain for only in (True, False)}


def _blanked(line: bytes, wanted: set[str], user: str) -> bytes:
    call = _decode(line)
    held = strings([call.reason, call.prompt, call.reply] if call else line.decode(errors="replace"))
    if not (call and user and call.user == user) and not any(form in text for text in held for form in wanted):
        return line
    blank = call and msgspec.structs.replace(call, reason="", prompt=[], reply=None, user="")
    kept = msgspec.json.encode(blank) if blank else b""
    return kept.ljust(len(line) - 1) + b"\n"  # the same length, as other processes keep their place by offset


def _days(store: Store) -> list[str]:
    return sorted(key for key in store.documents.keys(Space.CALLS) if key.endswith(".jsonl"))


def _decode(line: bytes) -> ModelCall | None:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(line, type=ModelCall)
    return None


@contextmanager
def _writing(store: Store) -> Iterator[None]:
    try:
        with store.locks.hold(Lock.CALLS):
            yield
    except OSError as error:
        place = store.documents.place(Space.CALLS, "")
        raise ClewError(f"cannot write to {place}: {error}; fix that, and try again") from error
