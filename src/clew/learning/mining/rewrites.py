"""The lines that were added to a run's own script, after which it no longer crashed as it had.

One run cannot show which of them was the mend. Each is a finding, and the one that most tasks share is the lesson.
"""

import re
from collections.abc import Iterator, Sequence

from clew.coach.pitfalls.course import Outcome
from clew.learning.finding import Finding
from clew.learning.mining.dictation import Dictation
from clew.learning.mining.usage import ERROR_LENGTH, EXAMPLE_LENGTH
from clew.ledger.attempts import Attempt
from clew.library.entry import Source
from clew.words import clip, quote

MENDED = " mended by "  # between the error and the line in a subject
MOST_ADDED = 40  # lines; with more it is another script
_CRASH = re.compile(r"(?:\w+\.)*(?P<name>[A-Z]\w{2,40}): (?P<message>[^:]+)")  # a second colon opens the particulars
_PARTICULAR = re.compile(r"""(?<!\w)(['"]).*?\1|\S*[\d_./]\S+""")
_IDLE = re.compile(r"#|//|print\b|console\.|try\b|except\b|else\b|\W*$")


def rewrites(run: str, outcomes: Sequence[Outcome], dictation: Dictation) -> Iterator[Finding]:
    last: dict[tuple[str, ...], Outcome] = {}  # by the script that was run
    for outcome in (one for one in outcomes if one.shape.code):
        before, last[outcome.shape.main.words] = last.get(outcome.shape.main.words), outcome
        if before and not before.slip and (error := crash_of(before.attempt)) not in ("", crash_of(outcome.attempt)):
            yield from _findings(run, error, before, outcome, dictation)


def crash_of(attempt: Attempt) -> str:
    """Equal for two crashes of a kind. A failed assertion is the script doing its job."""
    crash = _CRASH.match(attempt.reason or "")
    is_telling = crash and "Assert" not in crash["name"]
    return f"{crash['name']} {_PARTICULAR.sub('0', crash['message'])}" if crash and is_telling else ""


def _findings(run: str, error: str, before: Outcome, after: Outcome, dictation: Dictation) -> Iterator[Finding]:
    code, said = after.shape.code, before.attempt.reason or ""
    added = {
        line: f"{line} {next_line}" if line.endswith((":", "{")) else line
        for line, next_line in zip(code, [*code[1:], ""], strict=True)
        if line not in before.shape.code and not _IDLE.match(line)
    }
    for line, shown in added.items() if len(added) <= MOST_ADDED else ():
        if len(shown) <= EXAMPLE_LENGTH and "`" not in shown:
            yield Finding(
                kind="recovery",
                subject=f"script {error}{MENDED}{line}",
                trigger=f"a script that you run fails with {error.split()[0]}",
                advice=f"If this is the error, add a line like `{shown}`.\n{quote(clip(said, ERROR_LENGTH))}",
                reason="Most runs that got past this error had added that line.",
                run=run,
                sources=(Source(before.attempt.result.ref, said), Source(after.attempt.move.item.ref, shown)),
                time=after.attempt.result.time,
                form=line,
                from_tool=any(dictation.told(part, after) for part in (line, shown[len(line) :].strip()) if part),
            )
