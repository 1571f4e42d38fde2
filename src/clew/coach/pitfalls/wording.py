"""What the reminders say. Each command and error stands on a quoted line of its own, so that it reads as data."""

from collections.abc import Sequence
from itertools import count

from clew.coach.cue import REMINDER_LENGTH
from clew.coach.pitfalls.missing import Absence
from clew.coach.pitfalls.pitfall import Pitfall
from clew.coach.pitfalls.slips import Fix, Slip
from clew.trace.refs import short
from clew.words import clip, squeeze

ERRORS_SHOWN = 2
SHORTEST = 24  # characters of a quoted line
Line = str | tuple[str]  # Clew's words, or a quotation
Said = tuple[str, list[str]]  # a text, and the refs of all the steps that it draws on


def again(slip: Slip, fix: Fix | None) -> Said:
    opening = f"This failed at {short(slip.ref)}, and nothing since bears on the cause:"
    return _with_fix([opening, *_shown(slip)], _cited(slip), fix)


def as_before(pitfall: Pitfall, fix: Fix | None) -> Said:
    slip = pitfall.slips[0]
    opening = f"An action like this failed in {_runs(pitfall)}, last at {short(slip.ref)}:"
    return _with_fix([opening, *_shown(slip)], _cited(slip), fix)


def ahead(pitfall: Pitfall) -> Said:
    first, *others = examples = pitfall.examples[:ERRORS_SHOWN]
    refs = [slip.ref for slip in examples]
    lines: list[Line] = [f"This failed in {_runs(pitfall)} ({', '.join(map(short, refs))}):"]
    lines += [(first.program,), (first.line,)] if first.kind == "rejected" else _shown(first)  # not others' records
    lines += [(slip.line,) for slip in others]
    return _with_fix(lines, _cited(*examples), pitfall.fix)


def met_before(slip: Slip, earlier: Slip, fix: Fix | None) -> Said:
    opening = f"The error at {short(slip.ref)} was met before, at {short(earlier.ref)}:"
    return _with_fix([opening, (earlier.line,)], _cited(slip, earlier), fix)


def absent(absence: Absence) -> Said:
    if absence.line:
        lines: list[Line] = ["This needs a file that is not there:", (absence.path,)]
        lines += [f"The error at {short(absence.ref)}:", (absence.line,)]
    else:
        although = ", though that command failed over another file" if absence.in_passing else ""
        lines = [f"This needs a file that was removed at {short(absence.ref)}{although}:", (absence.path,)]
    return _fitted(lines), [absence.ref, absence.call]


def removed_anyway(slip: Slip, paths: Sequence[str]) -> Said:
    opening = f"The command at {short(slip.ref)} failed only over what was not there:"
    closing = "It removed the others, so the same error awaits another try at these:"
    return _fitted([opening, (slip.line,), closing, (" ".join(paths),)]), _cited(slip)


def _cited(*slips: Slip) -> list[str]:
    """Forgetting any of these must take the reminder with it."""
    return [ref for slip in slips for ref in (slip.ref, *slip.sources)]


def _runs(pitfall: Pitfall) -> str:
    return "an earlier run" if len(pitfall.runs) == 1 else f"{len(pitfall.runs)} earlier runs"


def _shown(slip: Slip) -> list[Line]:
    """A crash is shown by the line of the script that it was over."""
    if slip.kind == "crashed":
        return [(f"{slip.action}, with the line: {slip.keys[0].partition(' ')[2]}",), (slip.line,)]
    return [(slip.line,)] if slip.action in slip.line else [(slip.action,), (slip.line,)]


def _with_fix(lines: list[Line], refs: list[str], fix: Fix | None) -> Said:
    if fix is None:
        return _fitted(lines), refs
    how = "The error went away after this" if fix.prepares else "What worked instead"
    return _fitted([*lines, f"{how} ({short(fix.ref)}):", (fix.text,)]), [*refs, fix.ref]


def _fitted(lines: list[Line]) -> str:
    """The longest quotations are cut until all fits."""
    for limit in count(REMINDER_LENGTH, -8):
        text = "\n".join(line if isinstance(line, str) else f"> {clip(squeeze(line[0]), limit)}" for line in lines)
        if len(text) <= REMINDER_LENGTH or limit <= SHORTEST:
            break
    return text
