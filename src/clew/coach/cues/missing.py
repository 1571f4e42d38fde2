"""The cue for an action that needs a file which the run has removed, or was told does not exist."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clew.bounded import BoundedMap
from clew.coach.cue import Advice, Cue, Intent, Situation, UserRequest, Verdict
from clew.coach.cues.pitfalls import fitted, is_absence, until_change, verdict_on_warning
from clew.coach.fixes import written
from clew.coach.slips import Slip, read_slip
from clew.ledger.calls import Action
from clew.ledger.english import mentions
from clew.ledger.reading import Attempt
from clew.ledger.shell import FILE_TOOLS, Command, is_path
from clew.store.records import Reminder
from clew.store.refs import short

FILES_KEPT = 200


class Absence(NamedTuple):
    attempt: Attempt
    line: str = ""  # the error that told of it; empty if the run removed it
    in_passing: bool = False  # it was removed by a command that failed over another file


class MissingFile(Cue):
    name = "missing file"

    def __init__(self) -> None:
        self._gone = BoundedMap[str, Absence](FILES_KEPT)
        self._written = BoundedMap[str, str](FILES_KEPT)  # by the run itself, with the ref of the call
        self._in_background = False  # a job that may make a file at any time

    def hear(self, situation: Situation, request: UserRequest) -> None:
        """Forget what is gone, since the user may have put any file back."""
        self._gone.clear()

    def see(self, situation: Situation, attempt: Attempt) -> None:
        action, slip = attempt.action, read_slip(attempt)
        for file in written(action):
            self._written[file] = attempt.ref
        self._forget_what_may_be_made(attempt)
        self._in_background |= attempt.outcome.status == "unknown" or _detaches(action)
        is_absent = slip is not None and is_absence(slip) and not self._in_background
        if slip and is_absent and not action.commands and action.reads:
            self._gone[posixpath.normpath(action.reads[0])] = Absence(attempt, slip.line)
        for command in () if action.guarded else action.commands:
            failed_here = slip is not None and slip.program == command.program
            if command.name == "rm" and (failed_here or not attempt.outcome.failed):
                for word in _files(command):
                    if not mentions(attempt.output, word):
                        self._gone[command.resolve(word)] = Absence(attempt, in_passing=failed_here)
            if slip and failed_here:
                if is_absent and is_path(slip.culprit) and command.resolve(slip.culprit) in _needs(command):
                    self._gone[command.resolve(slip.culprit)] = Absence(attempt, slip.line)
                break

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        needed = (path for action in until_change(intent) if self._gone for path in _needed_by(action))
        if not (path := next(filter(self._gone.__contains__, needed), None)):
            return None
        attempt, line, in_passing = self._gone[path]
        ref = attempt.result.ref
        if line:
            text = fitted("This needs a file that is not there:", [path], f"The error at {short(ref)}:", [line])
        else:
            although = ", though that command failed over another file" if in_passing else ""
            text = fitted(f"This needs a file that was removed at {short(ref)}{although}:", [path])
        return Advice(f"{path} {ref}", text, [ref, attempt.ref])

    def after(self, situation: Situation) -> Iterator[Advice]:
        """Tell what a failed removal did remove. It looks as if it did nothing, and agents often send it again."""
        for attempt in situation.latest()[-1:]:
            gone = [path for path, absence in self._gone.items() if absence.attempt is attempt and absence.in_passing]
            if gone and attempt.result is situation.steps[-1] and (slip := read_slip(attempt)) and is_absence(slip):
                yield Advice(f"removed at {slip.ref}", _removed_anyway(slip, gone), [slip.ref, attempt.ref])

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        later = [(one, read_slip(one)) for one in situation.since(reminder.position - bool(reminder.about))]
        if reminder.about or not later:
            return verdict_on_warning(reminder, later)
        return "borne out" if (slip := later[0][1]) and slip.program == "rm" else "heeded"

    def _forget_what_may_be_made(self, attempt: Attempt) -> None:
        """Forget the files that a call may have made: any, but for the agent's own that it does not name."""
        action, worked = attempt.action, not attempt.outcome.failed
        if not self._gone or (action.looks and not worked):
            return
        passive = action.looks or (bool(action.commands) and all(map(_only_uses_files, action.commands)))
        moved = worked and [one.name for one in action.commands] == ["cd"]
        others = (one.text for one in action.commands or [action.main] if one.program not in FILE_TOOLS)
        named = "\n".join([*action.edits, *action.writes, *action.restores, action.added, *others])
        for path in list(self._gone):
            made = posixpath.basename(path) in named and (worked or bool(action.writes))
            if made or moved or (not passive and (path not in self._written or action.main.name == "git")):
                del self._gone[path]


def _needed_by(action: Action) -> Iterator[str]:
    """Yield the files that an action needs before it may have made any."""
    if not action.commands and not action.writes:
        yield from map(posixpath.normpath, action.paths[:1])
    for command in () if action.guarded else action.commands:
        # A removal that the script goes on past does not make the call fail.
        if command.name != "rm" or command.then == "&&" or command is action.commands[-1]:
            yield from (path for path in _needs(command) if path not in action.writes)
        if not _only_uses_files(command):
            return


def _needs(command: Command) -> list[str]:
    words = _files(command)
    if command.name == "rm":
        words = [] if any(word.startswith("-") and "f" in word for word in command.words) else words
    elif command.is_a("reads"):
        words = words[command.is_a("pattern_first") :]
    elif command.is_a("interprets") or command.name == "pytest":
        words = words[:1]
    else:
        words = [command.program] if "/" in command.program else []
    return list(map(command.resolve, words))


def _files(command: Command) -> list[str]:
    return [word for word in command.operands if "$" not in word and "`" not in word]


def _only_uses_files(command: Command) -> bool:
    return command.is_a("looks") or command.is_a("removes")


def _detaches(action: Action) -> bool:
    is_asked = any("background" in name and value == "true" for name, value in action.arguments)
    return is_asked or any(one.then == "&" for one in action.commands)


def _removed_anyway(slip: Slip, paths: Sequence[str]) -> str:
    opening = f"The command at {short(slip.ref)} failed only over what was not there:"
    closing = "It removed the others, so the same error awaits another try at these:"
    return fitted(opening, [slip.line], closing, [" ".join(paths)])
