"""The record of requests to language models, and the daily cap that is counted from it."""

import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from clew.errors import ClewError, OverBudget
from clew.store.disk import private, write_atomically
from clew.store.secrets.masking import mask, mask_json
from clew.store.store import Store

FOLDER = "calls"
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

    @property
    def day(self) -> str:
        return self.time[:10]


_decoder = msgspec.json.Decoder(ModelCall)


def day_file(store: Store, day: str) -> Path:
    return store.private / FOLDER / f"{day}.jsonl"


def day_files(store: Store) -> list[Path]:
    return sorted((store.private / FOLDER).glob("*.jsonl"))


def record(store: Store, call: ModelCall) -> None:
    masked = msgspec.structs.replace(
        call, reason=mask(call.reason), prompt=mask_json(call.prompt), reply=mask_json(call.reply)
    )
    line = json.dumps(msgspec.to_builtins(masked), ensure_ascii=False).encode(errors="replace") + b"\n"
    with _writing(store), open(day_file(store, call.day), "a+b", opener=private) as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            line = line if file.read(1) == b"\n" else b"\n" + line  # a writer died mid-line
        file.write(line)


def read_day(path: Path, offset: int = 0) -> Iterator[tuple[ModelCall, int]]:
    """Each sound record from `offset` on, and where it ends."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        file.seek(offset)
        for line in file:
            offset += len(line)
            if line.endswith(b"\n") and (call := _decode(line)):
                yield call, offset


def read_calls(store: Store) -> Iterator[ModelCall]:
    return (call for path in day_files(store) for call, _ in read_day(path))


def blank_calls(store: Store, texts: Iterable[str], *, user: str = "", dry_run: bool = False) -> int:
    """Blank the texts of each record that holds any of `texts` or is that user's, and count them. Spending stays."""
    wanted = {form for text in texts if text.strip() for form in _forms(text)}
    count = 0
    for path in day_files(store):
        with _writing(store):
            before = path.read_bytes().splitlines(keepends=True)
            after = [_blanked(line, wanted, user) for line in before]
            count += sum(old != new for old, new in zip(before, after, strict=True))
            if after != before and not dry_run:
                write_atomically(path, b"".join(after))
    return count


def _forms(text: str) -> set[str]:
    """As given and as masked, each also as it stands inside JSON: a reply or a call's arguments."""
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


def strings(value: object) -> Iterator[str]:
    """Those anywhere in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def _decode(line: bytes) -> ModelCall | None:
    try:
        return _decoder.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


@contextmanager
def _writing(store: Store) -> Iterator[None]:
    try:
        store.private_folder(FOLDER)
        with store.lock("the calls"):
            yield
    except OSError as error:
        raise ClewError(f"cannot write to {store.private / FOLDER}: {error}; mend that, and try again") from error


def now() -> datetime:
    return datetime.now(UTC)


class DailyCap:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._day, self._offset, self._tokens, self._dollars = "", 0, 0, 0.0

    def spent(self) -> tuple[int, float]:
        """Today's tokens and dollars. Only what was recorded since the last time is read."""
        with self._lock:
            path = day_file(self._store, day := now().date().isoformat())
            if day != self._day or not path.is_file() or path.stat().st_size < self._offset:
                self._day, self._offset, self._tokens, self._dollars = day, 0, 0, 0.0
            for call, end in read_day(path, self._offset):
                self._offset = end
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


def spending(store: Store, days: int) -> list[Spending]:
    """By day, purpose and model, oldest first."""
    since = (now() - timedelta(days - 1)).date().isoformat()
    rows: dict[tuple[str, str, str], Spending] = {}
    for call in (call for path in day_files(store) if path.stem >= since for call, _ in read_day(path)):
        key = call.day, call.purpose, call.model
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
