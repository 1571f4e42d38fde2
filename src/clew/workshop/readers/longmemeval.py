"""LongMemEval, as its authors publish it: each question with its own haystack of dated chats."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from clew.errors import ClewError
from clew.trace.store import Store
from clew.workshop.readers.files import json_records
from clew.workshop.spec import Spec
from clew.workshop.task import Task

_ABSTAINS = "_abs"  # ends the id of a question that has no answer, and was made from the one with the bare id


class _Turn(Struct):
    role: str
    content: str
    has_answer: bool | None = None


class _Question(Struct):
    question_id: str
    question_type: str
    question: str
    answer: str | int | float
    question_date: str
    haystack_dates: list[str]  # as "2023/05/20 (Sat) 02:21", which sorts as text
    haystack_sessions: list[list[_Turn]]


def read(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    for place, asked in json_records(path, _Question):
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
