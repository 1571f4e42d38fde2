"""LoCoMo, as in its authors' `locomo10.json`: long conversations between two people, with questions on each."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from clew.errors import ClewError
from clew.formats.openai import Message
from clew.trace.store import Store
from clew.workshop.readers.files import json_records, options_of, plainly
from clew.workshop.spec import Spec
from clew.workshop.task import Task

Category = Literal[1, 2, 3, 4, 5]
KINDS = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop", 5: "adversarial"}
UNANSWERABLE = ["not mentioned", "no information available"]  # what its authors accept for an adversarial question
_TURN = re.compile(r"(\d+):(\d+)")  # mostly "D3:12", but the file also has "D:3:12", "D3:02" and several in one


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    categories: tuple[Category, ...] = (1, 2, 3, 4)


class _Turn(Struct):
    speaker: str
    dia_id: str
    text: str
    blip_caption: str | None = None


class _Question(Struct):
    question: str
    category: Category
    answer: str | int | float | None = None
    evidence: list[str] = []


class _Sample(Struct):
    sample_id: str
    conversation: dict[str, Any]
    qa: list[_Question]


def read(spec: Spec, path: Path | None, store: Store) -> Iterator[Task]:
    wanted = options_of(spec, Options).categories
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


def _turns(place: str, conversation: dict[str, Any]) -> Iterator[tuple[str, _Turn]]:
    sessions = [name for name in conversation if re.fullmatch(r"session_\d+", name)]
    for name in sorted(sessions, key=lambda name: int(name.removeprefix("session_"))):
        try:
            turns = msgspec.convert(conversation[name], list[_Turn])
        except msgspec.ValidationError as error:
            raise ClewError(f"{place}, {name}: {plainly(error)}; mend that turn") from None
        yield from ((conversation.get(f"{name}_date_time", ""), turn) for turn in turns)


def _message(turn: _Turn, date: str, second_speaker: object) -> Message:
    """Each turn has its date, since "yesterday" means nothing in one that is recalled alone."""
    when, picture = f"[{date}] " if date else "", f" [shares {turn.blip_caption}]" if turn.blip_caption else ""
    role = "assistant" if turn.speaker == second_speaker else "user"
    return {"role": role, "content": f"{when}{turn.speaker}: {turn.text}{picture}"}


def _keys(ids: str) -> list[tuple[int, int]]:
    return [(int(session), int(turn)) for session, turn in _TURN.findall(ids)]
