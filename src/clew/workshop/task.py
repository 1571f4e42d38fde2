"""A task: one unit of evaluation."""

from typing import Any

from msgspec import Struct, structs

from clew.formats.openai import Message


class Task(Struct, frozen=True, omit_defaults=True):
    id: str
    prompt: str
    history: list[Message] = []  # what came before the prompt, in Chat Completions messages
    data: dict[str, Any] = {}  # whatever else the agent is given
    source: str = ""  # shared by tasks that are not independent, as questions on one conversation are
    kind: str = ""  # a label, by which results are broken down
    answers: list[str] = []  # any of which is right
    evidence: list[str] = []  # passages of the history, all of which the answer needs
    hidden: dict[str, Any] = {}  # whatever else the oracle is given

    @property
    def cluster(self) -> str:
        return self.source or self.id

    def for_agent(self) -> "Task":
        return structs.replace(self, answers=[], evidence=[], hidden={})
