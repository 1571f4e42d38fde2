"""Read the public benchmarks LoCoMo, LongMemEval and xbench."""

import re
from base64 import b64decode
from collections.abc import Iterator
from itertools import cycle
from operator import xor
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from clew.errors import ClewError
from clew.formats.messages import Message
from clew.store.store import Store
from clew.workshop.spec.schema import Spec, Task
from clew.workshop.spec.tables import csv_records, json_records, options_of, plainly

Category = Literal[1, 2, 3, 4, 5]
KINDS = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop", 5: "adversarial"}
UNANSWERABLE = ["not mentioned", "no information available"]  # what its authors accept for an adversarial question
_TURN = re.compile(r"(\d+):(\d+)")  # mostly "D3:12", but the file also has "D:3:12", "D3:02" and several in one


class LocomoOptions(Struct, frozen=True, forbid_unknown_fields=True):
    categories: tuple[Category, ...] = (1, 2, 3, 4)


class _LocomoTurn(Struct):
    speaker: str
    dia_id: str
    text: str
    blip_caption: str | None = None


class _LocomoQuestion(Struct):
    question: str
    category: Category
    answer: str | int | float | None = None
    evidence: list[str] = []


class _Sample(Struct):
    sample_id: str
    conversation: dict[str, Any]
    qa: list[_LocomoQuestion]


def read_locomo(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    wanted = options_of(spec, LocomoOptions).categories
    for place, sample in json_records(path, _Sample):
        dated = list(_turns(place, sample.conversation))
        history = [_message(turn, date, sample.conversation.get("speaker_b")) for date, turn in dated]
        said = {key: turn.text for _, turn in dated for key in _keys(turn.dia_id)}
        for number, asked in enumerate(sample.qa, 1):
            if asked.category not in wanted:
                continue
            if asked.answer is None and KINDS[asked.category] != "adversarial":
                raise ClewError(f"{place}: question {number} has no answer; give it one, or remove it")
            yield Task(
                f"{sample.sample_id}-{number}",
                asked.question,
                history,
                source=sample.sample_id,
                kind=KINDS[asked.category],
                answers=UNANSWERABLE if asked.answer is None else [str(asked.answer)],
                evidence=list(dict.fromkeys(said[key] for key in _keys(" ".join(asked.evidence)) if said.get(key))),
            )


def _turns(place: str, conversation: dict[str, Any]) -> Iterator[tuple[str, _LocomoTurn]]:
    sessions = [name for name in conversation if re.fullmatch(r"session_\d+", name)]
    for name in sorted(sessions, key=lambda name: int(name.removeprefix("session_"))):
        try:
            turns = msgspec.convert(conversation[name], list[_LocomoTurn])
        except msgspec.ValidationError as error:
            raise ClewError(f"{place}, {name}: {plainly(error)}; mend that turn") from None
        yield from ((conversation.get(f"{name}_date_time", ""), turn) for turn in turns)


def _message(turn: _LocomoTurn, date: str, second_speaker: object) -> Message:
    """Each turn has its date, since "yesterday" means nothing in one that is recalled alone."""
    when, picture = f"[{date}] " if date else "", f" [shares {turn.blip_caption}]" if turn.blip_caption else ""
    role = "assistant" if turn.speaker == second_speaker else "user"
    return {"role": role, "content": f"{when}{turn.speaker}: {turn.text}{picture}"}


def _keys(ids: str) -> list[tuple[int, int]]:
    return [(int(session), int(turn)) for session, turn in _TURN.findall(ids)]


_ABSTAINS = "_abs"  # ends the id of a question that has no answer, and was made from the one with the bare id


class _HaystackTurn(Struct):
    role: str
    content: str
    has_answer: bool | None = None


class _HaystackQuestion(Struct):
    question_id: str
    question_type: str
    question: str
    answer: str | int | float
    question_date: str
    haystack_dates: list[str]  # as "2023/05/20 (Sat) 02:21", which sorts as text
    haystack_sessions: list[list[_HaystackTurn]]


def read_longmemeval(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    for place, asked in json_records(path, _HaystackQuestion):
        if len(asked.haystack_dates) != len(asked.haystack_sessions):
            raise ClewError(f"{place}: haystack_dates and haystack_sessions differ in length; give each session a date")
        sessions = sorted(zip(asked.haystack_dates, asked.haystack_sessions, strict=True), key=lambda pair: pair[0])
        turns = [(date, turn) for date, session in sessions for turn in session if turn.content.strip()]
        abstains = asked.question_id.endswith(_ABSTAINS)
        yield Task(
            asked.question_id,
            f"[{asked.question_date}] {asked.question}",
            [{"role": turn.role, "content": f"[{date}] {turn.content}"} for date, turn in turns],
            source=asked.question_id.removesuffix(_ABSTAINS),
            kind="abstention" if abstains else asked.question_type,
            answers=[str(asked.answer)],
            evidence=[turn.content for _, turn in turns if turn.has_answer and not abstains],
        )


_COLUMNS = "id", "prompt", "answer", "canary"


def read_xbench(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    for place, row in csv_records(path):
        if missing := [name for name in _COLUMNS if name not in row]:
            raise ClewError(f"{place}: it has no {missing[0]}; give xbench's file as it was published")
        try:
            prompt, answer = (_decrypted(row[name], row["canary"]) for name in ("prompt", "answer"))
        except ValueError:  # it holds the bytes, so it is not passed on
            raise ClewError(f"{place}: its canary does not decrypt it; give the file as it was published") from None
        yield Task(row["id"], prompt, kind=row.get("type", ""), answers=[answer])


def _decrypted(cell: str, canary: str) -> str:
    return bytes(map(xor, b64decode(cell, validate=True), cycle(canary.encode()))).decode()
