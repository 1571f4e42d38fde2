"""Which procedures a run had been told of. To follow a lesson does not bear it out, or it would vote for itself."""

from collections.abc import Iterable

from clew.coach.remedies import remedies
from clew.learning.finding import Finding
from clew.learning.mining.usage import usage_of
from clew.ledger.voices import LESSONS
from clew.lessons.lesson import FOLDER
from clew.trace.records import Note, Reminder
from clew.trace.step import Step
from clew.trace.trace import Trace


def unprompted(procedures: list[Finding], trace: Trace, opening: Iterable[Step]) -> list[Finding]:
    """Those with a command that no lesson gave the run: in a dose, in its own prompt, on cue or in a note."""
    told: list[Note | Reminder] = [*trace.doses.values(), *trace.notes.values(), *trace.reminders]
    texts = [one.text for one in told if any(ref.startswith(f"{FOLDER}/") for ref in one.cites)]
    texts += [step.text.partition(LESSONS)[2] for step in opening]
    advised = _commands_advised("\n".join(texts))
    return [one for one in procedures if not advised or not _commands_advised(one.advice) <= advised]


def _commands_advised(text: str) -> set[str]:
    """By name, since a run gives a command its own files and options. A note quotes each line of a lesson."""
    return {usage_of(command).name for line in text.splitlines() for command in remedies(line.lstrip("> "))}
