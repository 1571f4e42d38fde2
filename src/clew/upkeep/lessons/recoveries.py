"""Recoveries: failures that a run got past, each worded with its fix. The error is a tool's, so it is only quoted."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from clew.coach.fixes import SlipFinding, settings_of
from clew.coach.slips import Fix, Pitfall, Slip
from clew.ledger.reading import Attempt
from clew.ledger.shell import FILE_TOOLS, commands, is_path
from clew.library.entry import Citation
from clew.upkeep.lessons.findings import Finding, RunFindings, make_subject
from clew.upkeep.lessons.procedures import EXAMPLE_LENGTH, Synopsis, synopsis_of
from clew.words import clip, quote

ERROR_LENGTH = 160  # characters that a model is shown
MOST_ADDED = 40  # lines; with more it is another script
_CRASH = re.compile(r"(?:\w+\.)*(?P<name>[A-Z]\w{2,40}): (?P<message>[^:]+)")  # a second colon opens the particulars
_PARTICULAR = re.compile(r"""(?<!\w)(['"]).*?\1|\S*[\d_./]\S+""")
_IDLE = re.compile(r"#|//|print\b|console\.|try\b|except\b|else\b|\W*$")


def recoveries(pitfalls: Iterable[Pitfall], runs: Mapping[str, RunFindings]) -> Iterator[Finding]:
    """Yield a finding for each of the coach's slips that was fixed in a way that another run could repeat."""
    slips = [(slip, len(pitfall.runs) == 1) for pitfall in pitfalls for slip in reversed(pitfall.slips)]
    missing = {slip.program for slip, _ in slips if slip.never_started and slip.culprit == slip.program}
    for slip, alone in slips:
        run, fix = runs.get(slip.run), slip.fix
        word = _after_rejection if slip.kind == "rejected" else _after_change if fix and fix.prepares else _instead
        if run and fix and (found := word(slip, fix)):
            yield replace(
                found,
                reason=f"Earlier runs met this, and got past it in that way:\n{quote(slip.line)}",
                run=slip.run,
                sources=(Citation(slip.ref, slip.line), Citation(fix.ref, fix.text)),
                time=run.time,
                notable=found.notable and alone,  # or another run may have found another fix
                local=fix.program in missing,
                from_tool=fix.ref in run.dictated,
            )


def _recovery(subject: str, trigger: str, advice: str, form: str = "", *, notable: bool = False) -> Finding:
    return Finding(kind="recovery", subject=subject, trigger=trigger, advice=advice, form=form, notable=notable)


def _for_error(error: str, advice: str) -> str:
    return f"If this is the error, {advice}.\n{quote(clip(error, ERROR_LENGTH))}"


def _after_change(slip: Slip, fix: Fix) -> Finding | None:
    """Word a change after which the same command worked."""
    if not fix.text.startswith(fix.program) or "<<" in fix.text or "…" in fix.text:  # only a part of it is known
        return None
    if slip.kind == "crashed" and fix.program in FILE_TOOLS:
        # The name was that task's own. Left blank, the same slip over any other name is one lesson.
        made, line, subject = (text.replace(slip.culprit, "<name>") for text in (fix.text, slip.line, slip.subject))
        advice = f"If <name> is yours, and you have yet to make it, run `{made}`.\n{quote(clip(line, ERROR_LENGTH))}"
        return _recovery(f"{subject} after {fix.program}", "a script that you run fails over a name", advice)
    trigger = f"a script fails over {slip.culprit}" if slip.kind == "crashed" else f"{slip.program} fails"
    advice = _for_error(slip.line, f"run `{fix.text}` and try again")
    return _recovery(f"{slip.subject} after {fix.program}", trigger, advice)


def _instead(slip: Slip, fix: Fix) -> Finding | None:
    """Word a command that worked in the place of the one that slipped."""
    failed, worked = _synopsis(slip.action, slip.program), _synopsis(fix.text, fix.program)
    if not failed or not worked or slip.program in FILE_TOOLS:
        return None
    if (settings := settings_of(fix.text)) and settings not in slip.action:
        subject, advice = f"{slip.kind} without {settings}", f"`{settings}` before the command, and run it again"
        if slip.kind == "hung":  # which has many causes
            return _recovery(subject, f"{slip.program} runs until it is stopped", f"Put {advice}.")
        return _recovery(
            subject, f"{slip.program} fails", _for_error(slip.line, f"put {advice}"), settings, notable=True
        )
    subject, is_same = f"{slip.subject} so {worked.name}", failed.name == worked.name
    if slip.kind == "hung":
        if not is_same or set(worked.form.split()) <= set(failed.form.split()):
            return None  # nothing shows why it was quicker
        advice = f"Ask for less at a time, since whole runs of it have timed out. Run {worked.told}."
        return _recovery(subject, f"you run {failed.name}", advice, worked.form)
    if slip.never_started and not is_path(slip.culprit.replace(".", "_")):
        wrong = failed.start if is_same or "." in slip.culprit else slip.culprit
        why = f"{slip.culprit} is not found that way" if is_same else "it is missing, or cannot be run"
        advice = f"Do not run `{wrong}`: {why}. Run {worked.told} instead."
        return _recovery(subject, f"you would run {slip.culprit}", advice, worked.form, notable=True)
    if slip.culprit.startswith("-") and is_same:
        advice = f"Do not give it `{slip.culprit}`, which it refuses. Run {worked.told} instead."
        return _recovery(subject, f"you run {failed.name}", advice, worked.form, notable=True)
    if failed.form != worked.form:
        return _recovery(subject, f"{failed.name} fails", _for_error(slip.line, f"run {worked.told}"))
    return None


def _after_rejection(slip: Slip, fix: Fix) -> Finding | None:
    """Word what made a tool other than a shell accept a call."""
    tool, wrong, right = slip.program, _files(slip.action), _files(fix.text)
    if fix.prepares:
        on_file = " on the same file" * bool(set(wrong) & set(right))
        advice = _for_error(slip.line, f"call {fix.program}{on_file}, and then {tool} {fix.then or 'again'}")
        return _recovery(f"{slip.subject} after {fix.program}", f"{tool} fails", advice, notable=bool(on_file))
    if fix.text.startswith(f"{tool} with"):
        return _recovery(f"{slip.subject} so {fix.text}", f"{tool} fails", _for_error(slip.line, f"call {fix.text}"))
    if wrong and right and wrong[-1] != right[-1]:
        advice = f"There is no {wrong[-1]}; the file is {right[-1]}."
        return _recovery(f"no file {wrong[-1]} but {right[-1]}", f"you look for {wrong[-1]}", advice)
    return None


def _files(action: str) -> list[str]:
    words = (word.removeprefix("path=") for word in action.split())
    return [posixpath.basename(word) for word in words if is_path(word)]


def _synopsis(script: str, program: str) -> Synopsis | None:
    return next((synopsis_of(one) for one in reversed(commands(script)) if one.program == program), None)


def script_fixes(tries: Sequence[SlipFinding], was_told: Callable[[str, SlipFinding], bool]) -> Iterator[Finding]:
    """Yield the lines that were added to a run's own script, after which it no longer crashed as it had.

    One run cannot show which of them was the fix. Each is a finding, and the one that most tasks share is the lesson.
    """
    last: dict[tuple[str, ...], SlipFinding] = {}  # by the script that was run
    for after in (one for one in tries if one.code):
        before, last[after.action.main.words] = last.get(after.action.main.words), after
        if not before or before.slip or (crash := crash_of(before.attempt)) in ("", crash_of(after.attempt)):
            continue
        error = before.attempt.outcome.reason
        added = {
            line: following if line.endswith((":", "{")) else ""
            for line, following in zip(after.code, [*after.code[1:], ""], strict=True)
            if line not in before.code and not _IDLE.match(line)
        }
        for line, body in added.items() if len(added) <= MOST_ADDED else ():
            if len(shown := f"{line} {body}".strip()) <= EXAMPLE_LENGTH and "`" not in shown:
                yield Finding(
                    kind="recovery",
                    subject=make_subject("script", crash, line),
                    trigger=f"a script that you run fails with {crash.split()[0]}",
                    advice=_for_error(error, f"add a line like `{shown}`"),
                    reason="Most runs that got past this error had added that line.",
                    sources=(Citation(before.attempt.result.ref, error), Citation(after.attempt.ref, shown)),
                    time=after.attempt.result.time,
                    form=line,
                    from_tool=any(was_told(part, after) for part in (line, body) if part),
                )


def crash_of(attempt: Attempt) -> str:
    """Return what is equal for two crashes of a kind. A failed assertion is the script doing its job, and no crash."""
    crash = _CRASH.match(attempt.outcome.reason)
    return (
        f"{crash['name']} {_PARTICULAR.sub('0', crash['message'])}" if crash and "Assert" not in crash["name"] else ""
    )
