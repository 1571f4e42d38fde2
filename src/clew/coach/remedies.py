"""The commands that a lesson's advice names, and what came of running them."""

import re
from collections.abc import Iterable, Iterator, Sequence

from clew.coach.cue import Verdict
from clew.coach.pitfalls.shapes import FILE_TOOLS, is_path, read_shape
from clew.coach.pitfalls.slips import read_slip
from clew.coach.shell import Command, commands
from clew.ledger.attempts import Attempt, Pairing, moves
from clew.ledger.voices import voice
from clew.trace.step import Step

INTERPRETER = re.compile(r"(?:.*/)?(?:python|node|ruby|perl|php|(?:ba|z)?sh)[\d.]*")
_SPAN = re.compile(r"`([^`\n]+)`|^> ?(.+)", re.MULTILINE)
_CLAUSE_END = re.compile(r"[.;,!] |: (?=\w)")
_AGAINST = re.compile(r"\b(?:not|no|never|avoid|stop|without|instead of|rather than|in place of)\b|n['’]t\b", re.I)
_PLACEHOLDER = re.compile(r"<[\w -]+>|\b[A-Z]{3,}\b(?![=\w])|…|\.\.\.")


def remedies(advice: str) -> list[Command]:
    """Those that it recommends, without the files and placeholders that differ from task to task."""
    found, end = [], 0
    for span in _SPAN.finditer(advice):
        lead, end = _CLAUSE_END.split(advice[end : span.start()])[-1], span.end()
        if not _AGAINST.search(lead):
            found += commands(_PLACEHOLDER.sub("", span[1] or span[2]))
    own = (one for one in found if one.program not in FILE_TOOLS and not one.program.endswith(":"))  # as an error opens
    return [Command(one.program, _lasting_words(one)) for one in own]


def attempts_in(steps: Iterable[Step], signs: Sequence[str] = ("",)) -> Iterator[Attempt]:
    """Only steps that hold one of the signs are read, since reading a call is the slow part."""
    pairing, awaits = Pairing(), False
    for position, step in enumerate(steps):
        if step.role == "assistant":
            said = " ".join([step.text, *(f"{call.name} {call.arguments}" for call in step.calls)])
            if awaits := any(sign in said for sign in signs):
                for move in moves(step, position):
                    pairing.called(move)
        elif awaits and voice(step) == "tool" and (attempt := pairing.answered(step)):
            yield attempt


def verdict_on(advised: Sequence[Command], attempts: Iterable[Attempt]) -> Verdict | None:
    """It misfired if it never worked, and the error blames a word that it gave. A failing test is not its fault."""
    verdict: Verdict | None = None
    for attempt in attempts:
        shape = read_shape(attempt.move, {})
        if followed := [remedy for remedy in advised if any(_follows(one, remedy) for one in shape.commands)]:
            slip = read_slip(attempt, shape)
            if slip is None:
                return "heeded"
            if slip.kind != "crashed" and any(slip.culprit in (one.program, *one.words) for one in followed):
                verdict = "misfired"
    return verdict


def _lasting_words(command: Command) -> tuple[str, ...]:
    script = command.words[:1] if INTERPRETER.fullmatch(command.program) else ()
    return tuple(word for word in command.words if word in script or not is_path(word))


def _follows(command: Command, remedy: Command) -> bool:
    same_program = command.program.removeprefix("./") == remedy.program.removeprefix("./")
    return same_program and set(remedy.words) <= set(command.words)
