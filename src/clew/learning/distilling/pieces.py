"""A run as a model reads it: numbered steps, in pieces that fit a small window."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from textwrap import wrap

from clew.coach.pitfalls.course import Course
from clew.coach.remedies import attempts_in
from clew.ledger.attempts import Attempt, moves
from clew.ledger.prose import split_code
from clew.ledger.voices import PASTED, Speaker, attributed, is_preamble
from clew.trace.step import PROMPT_ROLES, Step
from clew.words import clip, quote, squeeze

PIECE_LENGTH = 4500  # characters; with the prompt, another run, known lessons and a reply, that fits 4,096 tokens
SAID_LENGTH = 1200  # of a line of the user's or the agent's; a longer message takes several
RESULT_LENGTH = 300  # of a tool's output, whose error is never left out
LEAST_LENGTH = 60  # to which a step is shortened, where many mistakes wait for one fix
CHANGES_KEPT = 3  # of those between a failure and the same call working, the latest
_SPEAKERS = {"user": "The user", "pasted": PASTED.capitalize(), "agent": "The agent", "tool": "A tool"}


@dataclass(frozen=True)
class Line:
    number: int
    step: Step
    voice: Speaker
    text: str
    failed: bool = False

    @property
    def shown(self) -> str:
        return f"[{self.number}] {_SPEAKERS[self.voice]}{' (failed)' * self.failed}:\n{quote(self.text)}"


def lines_of(steps: Sequence[Step], first: int = 1) -> list[Line]:
    errors = {attempt.result.ref: attempt.reason for attempt in attempts_in(steps) if attempt.reason}
    return [
        Line(number, step, speaker, text, step.ref in errors)
        for number, step in enumerate(steps, first)
        if step.role not in PROMPT_ROLES and not step.forgotten
        for speaker, said in attributed(step)
        for text in wrap(_telling(step, speaker, said, errors.get(step.ref, "")), SAID_LENGTH, break_on_hyphens=False)
    ]


def pieces(lines: Sequence[Line], attempts: Sequence[Attempt]) -> list[list[Line]]:
    """Every line, once. A mistake is held back until the piece that has its fix."""
    held = _held_until(lines, attempts)
    groups: defaultdict[tuple[int, int], list[Line]] = defaultdict(list)
    for at, line in enumerate(lines):
        until = line.number
        while held.get(until, until) > until:
            until = held[until]
        continues = at > 0 and lines[at - 1].number == line.number  # the rest of a long message may go on overleaf
        groups[(line.number, at) if continues else (until, 0)].append(line)
    packed: list[list[Line]] = []
    for _, group in sorted(groups.items()):
        if not packed or _length([*packed[-1], *group]) > PIECE_LENGTH:
            packed.append([])
        packed[-1] += _shortened(group)
    return [sorted(piece, key=lambda line: line.number) for piece in packed]


def _held_until(lines: Sequence[Line], attempts: Sequence[Attempt]) -> dict[int, int]:
    """For a step, the later one that it must be read with."""
    numbers, held = {line.step.ref: line.number for line in lines}, dict[int, int]()
    pairs = [(attempt.move.item.ref, attempt.result.ref) for attempt in attempts] + list(_mends(attempts))
    for before, line, after in zip(lines, lines[1:], lines[2:], strict=False):
        if before.voice == "agent" and line.voice == "user" and after.voice == "agent":  # it may be a correction
            pairs += [(before.step.ref, line.step.ref)]
    for early, late in pairs:
        if early in numbers and late in numbers:
            held[numbers[early]] = max(held.get(numbers[early], 0), numbers[late])
    return held


def _mends(attempts: Sequence[Attempt]) -> Iterator[tuple[str, str]]:
    """A failure, and the changes after it, each with the call that then worked."""
    course = Course()
    fixes = {slip.ref: slip.fix.ref for one in attempts for slip in course.take(one).fixed if slip.fix}
    for at, failure in enumerate(attempts):
        if failure.reason:
            later = [one for one in attempts[at + 1 :] if one.reason is None]
            again = next((one for one in later if one.move.action.purpose == failure.move.action.purpose), None)
            if fix := fixes.get(failure.result.ref):
                yield failure.result.ref, fix
            if mend := again or next(iter(later), None):
                changes = [one for one in later[: later.index(mend)] if one.move.action.changes]
                yield from ((one.result.ref, mend.result.ref) for one in [failure, *changes[-CHANGES_KEPT:]])


def _telling(step: Step, speaker: Speaker, text: str, error: str) -> str:
    match speaker:
        case "tool":
            return clip(error or squeeze(text[: 10 * RESULT_LENGTH]), RESULT_LENGTH) or "(no output)"
        case "agent" if calls := [move.action.description for move in moves(step, 0)]:
            return squeeze(" ".join([clip(split_code(text)[0], SAID_LENGTH // 2), *(f"`{call}`" for call in calls)]))
    return "" if is_preamble(step.text) else squeeze(text)


def _shortened(group: list[Line]) -> list[Line]:
    most = SAID_LENGTH
    while _length(group) > PIECE_LENGTH and most > LEAST_LENGTH:
        most = most * 3 // 4
        group = [replace(line, text=clip(line.text, most)) for line in group]
    while _length(group) > PIECE_LENGTH:  # the first mistake and the fix say the most
        del group[len(group) // 2]
    return group


def _length(lines: Sequence[Line]) -> int:
    return sum(len(line.shown) + 1 for line in lines)
