"""The things worth remembering from a run."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "ask",
    "correction",
    "paste",
    "decision",
    "fact",
    "failure",
    "action",
    "excerpt",
    "passage",
    "knowledge",
    "procedure",
]


@dataclass(frozen=True, eq=False, slots=True)
class Observation:
    kind: Kind
    text: str
    ref: str
    position: int  # of its step in the run
    names: frozenset[str]  # the paths, symbols and ids in its text
    terms: frozenset[str] = frozenset()  # its search terms; for prose alone
    weight: float = 1.0  # how strongly its wording marks it as worth keeping
    action: "Observation | None" = None  # for a failure or an excerpt, the call that it came from
    line: int = 0  # orders the excerpts of one step
    cites: tuple[str, ...] = ()  # for what a model wrote, the steps that it rests on; `ref` is the latest
    lead: "Observation | None" = None  # the heading or the sentence without which it would lose its subject
    inline: bool = False  # it goes on in the paragraph of the passage before it
    file: str = ""  # that an excerpt is a line of; for an action, the file that it stands for
    change: str = ""  # for a line of an edit, "+" if it was added and "-" if it was removed

    @property
    def with_leads(self) -> list["Observation"]:
        return [*(self.lead.with_leads if self.lead else ()), self]

    @property
    def by_user(self) -> bool:
        return self.kind in ("ask", "correction")

    def overlaps(self, text: str) -> bool:
        return self.text in text or text in self.text
