"""The coach's slips that were put right, each worded with its fix. The error is a tool's, so it is only quoted."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from clew.coach.pitfalls.fixes import settings_of
from clew.coach.pitfalls.pitfall import Pitfall
from clew.coach.pitfalls.shapes import FILE_TOOLS, is_path
from clew.coach.pitfalls.slips import Fix, Slip
from clew.coach.shell import commands
from clew.learning.finding import Finding
from clew.learning.mining.usage import ERROR_LENGTH, Usage, usage_of
from clew.learning.record import Reading
from clew.library.entry import Source
from clew.words import clip, quote


class _Worded(NamedTuple):
    subject: str
    trigger: str
    advice: str
    form: str = ""
    notable: bool = False  # the fix plainly holds for any task, and no run found another


def recoveries(pitfalls: Iterable[Pitfall], readings: Mapping[str, Reading]) -> Iterator[Finding]:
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
                sources=(Source(slip.ref, slip.line), Source(fix.ref, fix.text)),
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


def _instead(slip: Slip, failed: Usage, worked: Usage, error: str) -> _Worded | None:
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


def _usage(action: str, program: str) -> Usage | None:
    return next((usage_of(one) for one in reversed(commands(action)) if one.program == program), None)
