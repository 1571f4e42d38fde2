"""Recoveries: failures that a run got past, each worded with its fix."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from clew.coach.fixes import SlipFinding, settings_of
from clew.coach.slips import Fix, Pitfall, Slip
from clew.ledger.reading import Attempt
from clew.ledger.shell import FILE_TOOLS, commands, is_path
from clew.library.entry import Citation
from clew.upkeep.lessons.findings import Finding, RunFindings
from clew.upkeep.lessons.procedures import ERROR_LENGTH, EXAMPLE_LENGTH, Dictation, Synopsis, usage_of
from clew.words import clip, quote


class _Worded(NamedTuple):
    subject: str
    trigger: str
    advice: str
    form: str = ""
    notable: bool = False  # the fix plainly holds for any task, and no run found another


def recoveries(pitfalls: Iterable[Pitfall], readings: Mapping[str, RunFindings]) -> Iterator[Finding]:
    slips = [(slip, len(pitfall.runs) == 1) for pitfall in pitfalls for slip in reversed(pitfall.slips)]
    missing = {slip.program for slip, _ in slips if slip.never_started and slip.culprit == slip.program}
    for slip, alone in slips:
        reading, fix = readings.get(slip.run), slip.fix
        if reading and fix and (worded := _worded(slip, fix)):
            yield Finding(
                kind="recovery",
                **worded._replace(notable=worded.notable and alone)._asdict(),
                reason=f"Earlier runs met this, and got past it in that way:\n{quote(slip.line)}",
                run=slip.run,
                sources=(Citation(slip.ref, slip.line), Citation(fix.ref, fix.text)),
                time=reading.time,
                topics=reading.topics,
                project=reading.project,
                local=fix.program in missing,
                from_tool=fix.ref in reading.dictated,
            )


def _worded(slip: Slip, fix: Fix) -> _Worded | None:
    error = quote(clip(slip.line, ERROR_LENGTH))
    if slip.kind == "rejected":
        return _after_rejection(slip, fix, error)
    if fix.prepares:
        if not fix.text.startswith(fix.program) or "<<" in fix.text or "…" in fix.text:  # only a part of it is known
            return None
        if slip.kind == "crashed" and fix.program in FILE_TOOLS:
            return _after_making(slip, fix)
        what = f"a script fails over {slip.culprit}" if slip.kind == "crashed" else f"{slip.program} fails"
        advice = f"If this is the error, run `{fix.text}` and try again.\n{error}"
        return _Worded(f"{slip.subject} after {fix.program}", what, advice)
    failed, worked = _usage(slip.action, slip.program), _usage(fix.text, fix.program)
    if not failed or not worked or slip.program in FILE_TOOLS:
        return None
    if (settings := settings_of(fix.text)) and settings not in slip.action:
        subject, advice = f"{slip.kind} without {settings}", f"`{settings}` before the command, and run it again."
        if slip.kind == "hung":
            return _Worded(subject, f"{slip.program} runs until it is stopped", f"Put {advice}")  # it has many causes
        advice = f"If this is the error, put {advice}\n{error}"
        return _Worded(subject, f"{slip.program} fails", advice, settings, notable=True)
    return _instead(slip, failed, worked, error)


def _after_making(slip: Slip, fix: Fix) -> _Worded:
    """The name was that task's own, so it is left blank, and the same slip over any other name is one lesson."""
    made, line, subject = (text.replace(slip.culprit, "<name>") for text in (fix.text, slip.line, slip.subject))
    advice = f"If <name> is yours, and you have yet to make it, run `{made}`.\n{quote(clip(line, ERROR_LENGTH))}"
    return _Worded(f"{subject} after {fix.program}", "a script that you run fails over a name", advice)


def _instead(slip: Slip, failed: Synopsis, worked: Synopsis, error: str) -> _Worded | None:
    subject, run = f"{slip.subject} so {worked.name}", f"Run {worked.told}"
    if slip.kind == "hung":
        if failed.name != worked.name or set(worked.form.split()) <= set(failed.form.split()):
            return None  # nothing shows why it was quicker
        advice = f"Ask for less at a time, since whole runs of it have timed out. {run}."
        return _Worded(subject, f"you run {failed.name}", advice, worked.form)
    if slip.never_started and not is_path(slip.culprit.replace(".", "_")):
        if failed.name == worked.name:
            wrong, why = failed.start, f"{slip.culprit} is not found that way"
        else:
            wrong, why = failed.start if "." in slip.culprit else slip.culprit, "it is missing, or cannot be run"
        advice = f"Do not run `{wrong}`: {why}. {run} instead."
        return _Worded(subject, f"you would run {slip.culprit}", advice, worked.form, notable=True)
    if slip.culprit.startswith("-") and failed.name == worked.name:
        advice = f"Do not give it `{slip.culprit}`, which it refuses. {run} instead."
        return _Worded(subject, f"you run {failed.name}", advice, worked.form, notable=True)
    if failed.form == worked.form:
        return None
    return _Worded(subject, f"{failed.name} fails", f"If this is the error, run {worked.told}.\n{error}")


def _after_rejection(slip: Slip, fix: Fix, error: str) -> _Worded | None:
    tool = slip.program
    if fix.prepares:
        on_file = " on the same file" * bool(set(_files(slip.action)) & set(_files(fix.text)))
        advice = f"If this is the error, call {fix.program}{on_file}, and then {tool} {fix.then or 'again'}.\n{error}"
        return _Worded(f"{slip.subject} after {fix.program}", f"{tool} fails", advice, notable=bool(on_file))
    if fix.text.startswith(f"{tool} with"):
        advice = f"If this is the error, call {fix.text}.\n{error}"
        return _Worded(f"{slip.subject} so {fix.text}", f"{tool} fails", advice)
    wrong, right = _files(slip.action)[-1:], _files(fix.text)[-1:]
    if wrong and right and wrong != right:
        advice = f"There is no {wrong[0]}; the file is {right[0]}."
        return _Worded(f"no file {wrong[0]} but {right[0]}", f"you look for {wrong[0]}", advice)
    return None


def _files(action: str) -> list[str]:
    words = (word.removeprefix("path=") for word in action.split())
    return [posixpath.basename(word) for word in words if is_path(word)]


def _usage(action: str, program: str) -> Synopsis | None:
    return next((usage_of(one) for one in reversed(commands(action)) if one.program == program), None)


# The lines that were added to a run's own script, after which it no longer crashed as it had.
#
# One run cannot show which of them was the mend. Each is a finding, and the one that most tasks share is the lesson.

MENDED = " mended by "  # between the error and the line in a subject
MOST_ADDED = 40  # lines; with more it is another script
_CRASH = re.compile(r"(?:\w+\.)*(?P<name>[A-Z]\w{2,40}): (?P<message>[^:]+)")  # a second colon opens the particulars
_PARTICULAR = re.compile(r"""(?<!\w)(['"]).*?\1|\S*[\d_./]\S+""")
_IDLE = re.compile(r"#|//|print\b|console\.|try\b|except\b|else\b|\W*$")


def rewrites(run: str, outcomes: Sequence[SlipFinding], dictation: Dictation) -> Iterator[Finding]:
    last: dict[tuple[str, ...], SlipFinding] = {}  # by the script that was run
    for outcome in (one for one in outcomes if one.code):
        before, last[outcome.action.main.words] = last.get(outcome.action.main.words), outcome
        if before and not before.slip and (error := crash_of(before.attempt)) not in ("", crash_of(outcome.attempt)):
            yield from _findings(run, error, before, outcome, dictation)


def crash_of(attempt: Attempt) -> str:
    """Equal for two crashes of a kind. A failed assertion is the script doing its job."""
    crash = _CRASH.match(attempt.outcome.reason)
    is_telling = crash and "Assert" not in crash["name"]
    return f"{crash['name']} {_PARTICULAR.sub('0', crash['message'])}" if crash and is_telling else ""


def _findings(run: str, error: str, before: SlipFinding, after: SlipFinding, dictation: Dictation) -> Iterator[Finding]:
    code, said = after.code, before.attempt.outcome.reason
    added = {
        line: f"{line} {next_line}" if line.endswith((":", "{")) else line
        for line, next_line in zip(code, [*code[1:], ""], strict=True)
        if line not in before.code and not _IDLE.match(line)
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
                sources=(Citation(before.attempt.result.ref, said), Citation(after.attempt.ref, shown)),
                time=after.attempt.result.time,
                form=line,
                from_tool=any(dictation.told(part, after) for part in (line, shown[len(line) :].strip()) if part),
            )
