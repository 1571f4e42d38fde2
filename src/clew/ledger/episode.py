"""A run in a few cited lines: what it set out to do, what came of it, and what it learnt on the way."""

from collections.abc import Iterable

from msgspec import Struct

from clew.ledger.ledger import Ledger
from clew.ledger.observation import Observation
from clew.ledger.voices import evidence, voice
from clew.trace.trace import Trace
from clew.words import clip, squeeze

LINE_LENGTH = 280  # characters of the goal, the result, or any other line
DECISIONS, DEAD_ENDS, FILES = 5, 4, 8


class Cited(Struct, frozen=True):
    ref: str
    text: str


class Episode(Struct, frozen=True):
    run: str
    time: str  # of its last step
    outcome: str  # succeeded, failed, finished or open
    goal: Cited | None
    result: Cited | None  # the agent's last words
    decisions: list[Cited]
    dead_ends: list[Cited]  # decisions that were taken back, and failures that were never put right
    files: list[Cited]

    def lines(self) -> list[tuple[str, Cited]]:
        """Each line with its label, the most telling first."""
        ends = [(label, line) for label, line in (("Goal", self.goal), ("Result", self.result)) if line]
        lists = ("Decision", self.decisions), ("Dead end", self.dead_ends), ("Changed", self.files)
        return ends + [(label, line) for label, lines in lists for line in lines]

    @property
    def heading(self) -> str:
        return f"Run {self.run} ({self.time[:10]}, {self.outcome})"

    @property
    def text(self) -> str:
        return "\n".join([self.heading, *(f"{label}: {line.text} [{line.ref}]" for label, line in self.lines())])


def episode_of(trace: Trace) -> Episode:
    ledger, steps = Ledger(), [step for step in trace.order if step.ref not in trace.abandoned]
    for position, step in enumerate(steps):
        ledger.add(step, position)
    asks = (step for step in steps if step.role == "user")
    replies = (step for step in reversed(steps) if voice(step) == "agent" and step.text.strip())
    goal, result = (next((_cite(step.ref, evidence(step.text)) for step in found), None) for found in (asks, replies))
    revised = ledger.revisions.successor
    chosen = [*ledger.statements["decision"], *(ask for ask in ledger.asks if ask.kind == "correction")]
    failures = [_cite(f.ref, f"{clip(f.action.text, 100)} gave: {f.text}") for f in ledger.failures.open if f.action]
    taken_back = _weightiest((item for item in chosen if item in revised), DEAD_ENDS // 2)
    return Episode(
        run=trace.id,
        time=steps[-1].time if steps else "",
        outcome=outcome(trace.finish is not None, trace.finish.success if trace.finish else None),
        goal=goal,
        result=result,
        decisions=_weightiest((item for item in chosen if item not in revised), DECISIONS),
        dead_ends=taken_back + failures[len(taken_back) - DEAD_ENDS :],
        files=[_cite(ref, file) for file, ref in list(ledger.changed_files.items())[-FILES:]],
    )


def outcome(finished: bool, success: bool | None) -> str:
    return {True: "succeeded", False: "failed", None: "finished" if finished else "open"}[success]


def _weightiest(items: Iterable[Observation], count: int) -> list[Cited]:
    best = sorted(items, key=lambda item: (item.weight, item.position))[-count:]
    return [_cite(item.ref, item.text) for item in sorted(best, key=lambda item: item.position)]


def _cite(ref: str, text: str) -> Cited:
    return Cited(ref, clip(squeeze(text), LINE_LENGTH))
