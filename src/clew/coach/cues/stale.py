"""The cues for an action that relies on what is gone: a missing file, or a superseded value."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from clew.bounded import BoundedMap
from clew.coach.cue import Advice, Cue, Intent, Situation, UserRequest, Verdict, quoted
from clew.coach.cues.pitfalls import fitted, is_absence, until_change, verdict_on_warning
from clew.coach.fixes import written
from clew.coach.slips import Slip, read_slip
from clew.ledger.calls import Action
from clew.ledger.english import any_of, mentions
from clew.ledger.reading import Attempt, spoken
from clew.ledger.revisions import Swap, exact_values, swap_between, swap_in
from clew.ledger.shell import FILE_TOOLS, Command, is_path
from clew.ledger.statements import Remark, plain_sentences
from clew.store.history import digest
from clew.store.records import ReminderRecord
from clew.store.refs import short
from clew.words import terms

FILES_KEPT = 200

SWAPS_KEPT = 60  # the latest
COMPARED = 6  # earlier remarks, for a sentence that announces a change
JUDGED_AFTER = 3  # turns

_DISCUSSES = any_of(
    r"old|previous\w*|former\w*|earlier|was|were|used to|no longer|not|\w+n't|instead|legacy|stale|outdated|original\w*"
    r"|(?:replac|remov|renam|migrat|delet|search|referenc|leftover|remain|mention|clean)\w*|still|left"
)
_REPORTS = any_of(r"(?:has|have) (?:been )?(?:moved|changed|renamed)|was (?:moved|renamed)|turns out|is now (?:on|at)")
_CLEARS_AWAY = {"rm", "mv", "kill", "pkill", "sed", "stop", "delete", "remove", "drop", "unset", "rmdir", "fuser"}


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

    def judge(self, situation: Situation, reminder: ReminderRecord) -> Verdict | None:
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


@dataclass(frozen=True, slots=True)
class _Change:
    swap: Swap
    sentence: str
    speaker: str
    ref: str
    position: int

    def advice(self, use: str, *cites: str) -> Advice:
        old, new = quoted(self.swap.old, 50), quoted(self.swap.new, 50)
        text = f"{use} {old}, which gave way to {new} at [{self.ref}], where {self.speaker} said "
        return Advice(self.swap.old, text + quoted(self.sentence, 150), [self.ref, *cites])


class StaleValue(Cue):
    name = "superseded"

    def __init__(self) -> None:
        self._changes = BoundedMap[str, _Change](SWAPS_KEPT)  # by the old value

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        for change in self._in_force(situation):
            words = spoken(intent.words)
            if any(_uses(change.swap, action, words) for action in intent.actions):
                return change.advice("This call uses")
            if _states(change.swap, words):
                return change.advice("This reply gives")
        return None

    def after(self, situation: Situation) -> Iterator[Advice]:
        for change in self._in_force(situation):
            if situation.reply and change.ref not in (situation.steps[-1].ref, situation.reply.ref):
                ref = situation.reply.ref
                turns = [attempt for attempt in situation.latest() if attempt.position > change.position]
                if any(_uses(change.swap, attempt.action, attempt.words) for attempt in turns):
                    yield change.advice(f"Your call at [{ref}] used", ref)
                elif _states(change.swap, situation.words):
                    yield change.advice(f"At [{ref}] you gave", ref)

    def judge(self, situation: Situation, reminder: ReminderRecord) -> Verdict | None:
        """Count it as a misfire if the agent kept to the old value, and that worked."""
        swap = next((one.swap for old, one in self._changes.items() if digest(old) == reminder.subject), None)
        later = situation.since(reminder.position)
        if swap is None:
            return None
        for attempt in later[:JUDGED_AFTER]:
            if mentions(attempt.action.given, swap.new):
                return "heeded"
            if _uses(swap, attempt.action, attempt.words):
                return "borne out" if attempt.outcome.failed else "misfired"
        return "heeded" if len(later) >= JUDGED_AFTER else None

    def _in_force(self, situation: Situation) -> list[_Change]:
        return [change for change in reversed(self._changes.values()) if change.ref not in situation.trace.abandoned]

    def hear(self, situation: Situation, request: UserRequest) -> None:
        for before, sentence in pairwise(["", *request.said] if not request.is_document else []):
            if not (named := exact_values(sentence)):
                continue
            swap = swap_in(sentence)
            if not swap and exact_values(before) and (swap := swap_in(f"{before} {sentence}")):
                sentence = f"{before} {sentence}"
            if swap := swap or _implied(situation, Remark(request.step.ref, request.position, True, sentence, before)):
                self._add(_Change(swap, sentence, "the user", request.step.ref, request.position))
            elif not _DISCUSSES.search(sentence):  # the user has gone back to it, or has a use for it
                for value in named:
                    self._changes.pop(value, None)

    def see(self, situation: Situation, attempt: Attempt) -> None:
        for sentence in (
            filter(_REPORTS.search, plain_sentences(attempt.words)) if _REPORTS.search(attempt.words) else ()
        ):
            if swap := swap_in(sentence):
                self._add(_Change(swap, sentence, "you", attempt.ref, attempt.position))

    def _add(self, change: _Change) -> None:
        self._changes.pop(change.swap.new, None)
        for old, earlier in list(self._changes.items()):
            if earlier.swap.new == change.swap.old:
                self._changes[old] = replace(change, swap=earlier.swap._replace(new=change.swap.new))
        self._changes[change.swap.old] = change


def _implied(situation: Situation, later: Remark) -> Swap | None:
    """Return the swap that a sentence makes of a value in an earlier one, the user's before the agent's."""
    remarks = situation.ledger.remarks.nearest(set(terms(later.text)), lambda _: 1, range(later.position), COMPARED)
    return next(
        filter(None, (swap_between(one, later) for one in sorted(remarks, key=lambda one: not one.by_user))), None
    )


def _uses(swap: Swap, action: Action, words: str) -> bool:
    if not mentions(action.given, swap.old) or mentions(action.given, swap.new) or action.searches or action.plans:
        return False
    if mentions(action.dropped, swap.old) or any(_DISCUSSES.search(one) for one in _naming(swap.old, words)):
        return False
    if action.working or action.changed:
        commands = [[one.program, *one.words] for one in action.working]
        running = [command for command in commands if _CLEARS_AWAY.isdisjoint(command[:3])]
        texts = [" ".join(command) for command in running if command[:2] != ["git", "commit"]]
        text = "\n".join([*texts, *action.edits, *action.writes, action.added if action.changed else ""])
    else:
        text = action.given
    return mentions(text, swap.old) and _is_about(swap, f"{' '.join(action.tool)} {text}")


def _states(swap: Swap, words: str) -> bool:
    said = _naming(swap.old, words)
    settled = [one for one in said if not one.endswith("?") and _is_about(swap, one)]
    return bool(settled) and not mentions(words, swap.new) and not any(map(_DISCUSSES.search, said))


def _naming(value: str, words: str) -> Sequence[str]:
    return [one for one in plain_sentences(words) if mentions(one, value)] if value in words else []


def _is_about(swap: Swap, text: str) -> bool:
    """Return whether a text means the value. A short number must stand as a port does, or beside its subject."""
    if not swap.old.isdigit() or len(swap.old) > 4 or re.search(rf"(?:\w:|-p ?|(?i:port)\W{{1,3}}){swap.old}\b", text):
        return True
    return any(swap.old in line and not swap.topic.isdisjoint(terms(line)) for line in text.splitlines())
