"""The cue for an action that slips as it did before. What this run has seen outranks what earlier runs did."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count, takewhile
from typing import TypeVar

from clew.bounded import BoundedMap
from clew.coach.cue import OPENING_STEPS, REMINDER_LENGTH, Advice, Cue, Intent, Situation, UserRequest, Verdict
from clew.coach.experience import Experience, alike, foreseen, project_named, prospects
from clew.coach.fixes import Course, SlipFinding, bears_on
from clew.coach.slips import Fix, Pitfall, Slip, keys_of
from clew.ledger.calls import Action
from clew.ledger.reading import Attempt
from clew.ledger.shell import FILE_TOOLS, is_path
from clew.ledger.speakers import voice
from clew.store.history import digest
from clew.store.records import ReminderRecord
from clew.store.refs import short
from clew.words import clip, squeeze

FINDINGS_KEPT = 60
SLIPS_KEPT = 40
KEYS_KEPT = 4000
CHANGES_KEPT = 40
TOLD_EARLY = 3  # pitfalls in a run, the most
JUDGED = 6  # of the actions since a reminder, the latest; earlier requests have looked at the others
ERRORS_SHOWN = 2
SHORTEST = 24  # characters of a quoted line
T = TypeVar("T")


class KnownSlip(Cue):
    name = "pitfall"

    def __init__(self, experience: Experience) -> None:
        self._experience = experience
        self._course = Course()
        self._findings: deque[SlipFinding] = deque(maxlen=FINDINGS_KEPT)
        self._slips = BoundedMap[str, Slip](SLIPS_KEPT)  # by ref
        self._standing = BoundedMap[str, Slip](SLIPS_KEPT)  # by key, those whose cause nothing since can have removed
        self._sound = BoundedMap[str, None](KEYS_KEPT)  # the keys that proved in order
        self._changes: deque[Action] = deque(maxlen=CHANGES_KEPT)
        self._current = False  # whether what other runs had written when this one began has been read
        self._named: str | None = None  # the project that the task names
        self._told: dict[str, Pitfall] = {}  # by the digest of the subject

    def hear(self, situation: Situation, request: UserRequest) -> None:
        """Forget which slips stand, since the user may have fixed anything."""
        self._standing.clear()

    def see(self, situation: Situation, attempt: Attempt) -> None:
        self._findings.append(found := self._course.take(attempt))
        action, slip = attempt.action, found.slip
        if not slip or len(action.commands) > 1:
            for key in [key for key, old in self._standing.items() if not _stands(old, action)]:
                del self._standing[key]
            if not action.looks and (action.changes or action.enters or action.main.subcommand):
                self._changes.append(action)
        for key in found.sound_keys:
            self._standing.pop(key, None)
            self._sound[key] = None
        for one in filter(None, [slip, *found.fixed]):
            self._slips[one.ref] = one
        # A script may be meant to crash, and a missing file is another cue's.
        if slip and slip.keys and slip.kind != "crashed" and not _lacks_file(slip):
            self._standing[slip.keys[0]] = slip

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        for action in (one for one in until_change(intent) if not one.guarded):
            keys = keys_of(action, self._course.code_of(action))
            for slip in (self._standing[key] for key in keys if key in self._standing):
                if not _prepares(action, slip):
                    opening = f"This failed at {short(slip.ref)}, and nothing since bears on the cause:"
                    return _advice(slip.keys[0], opening, _shown(slip), [slip], self._known(situation, slip).fix)
            if situation.has_others and (pitfall := self._foreseen(situation, action, list(keys))):
                slip = pitfall.slips[0]
                opening = f"An action like this failed in {_runs(pitfall)}, last at {short(slip.ref)}:"
                fix = self._known(situation, slip).fix or pitfall.fix
                return _advice(f"{self._project(situation)} {slip.keys[0]}", opening, _shown(slip), [slip], fix)
        return None

    def after(self, situation: Situation) -> Iterator[Advice]:
        if situation.has_others and not self._current:
            self._current = self._experience.catch_up(but=situation.trace.lineage[:1])
        if (slip := self._fresh_slip(situation)) and slip.program not in FILE_TOOLS:
            known = self._known(situation, slip)
            if earlier := _worth_recalling(slip, known):
                self._told[digest(known.subject)] = known
                opening = f"The error at {short(slip.ref)} was met before, at {short(earlier.ref)}:"
                yield _advice(known.subject, opening, [earlier.line], [slip, earlier], known.fix)
        told_early = sum(one.lasting and one.cue == self.name for one in situation.trace.reminders)
        for pitfall in self._ahead(situation) if situation.has_others and told_early < TOLD_EARLY else ():
            self._told[digest(pitfall.subject)] = pitfall
            yield _forewarning(pitfall)

    def judge(self, situation: Situation, reminder: ReminderRecord) -> Verdict | None:
        later = [one for one in self._findings if one.attempt.position >= reminder.position - bool(reminder.about)]
        if reminder.about:
            return verdict_on_warning(reminder, [(one.attempt, one.slip) for one in later])
        pitfall = self._told.get(reminder.subject)
        return next(filter(None, (_verdict_on_note(pitfall, one) for one in later[-JUDGED:] if pitfall)), None)

    def _fresh_slip(self, situation: Situation) -> Slip | None:
        """Return a slip of the agent's latest reply, unless it was warned of that and a note would only repeat it."""
        if not self._findings or (last := self._findings[-1].attempt).result.ref != situation.steps[-1].ref:
            return None
        if any(one.about and one.position >= last.position for one in situation.trace.reminders[-1:]):
            return None
        latest = takewhile(lambda one: one.attempt.reply is last.reply, reversed(self._findings))
        return next((one.slip for one in latest if one.slip), None)

    def _ahead(self, situation: Situation) -> Iterator[Pitfall]:
        """Yield the pitfalls of earlier runs that are common, or that this run is getting near."""
        known = self._ask(situation, prospects, self._project(situation), keep=True)
        signs = self._findings[-1].signs if self._findings and known else set()
        met = {slip.subject for slip in self._slips.values()}
        for pitfall, common, heralds in known[: 4 * TOLD_EARLY]:
            if (common or heralds & signs) and pitfall.subject not in met and not self._is_cleared(pitfall):
                yield pitfall

    def _foreseen(self, situation: Situation, action: Action, keys: list[str]) -> Pitfall | None:
        met = {key for slip in self._slips.values() if slip.kind != "crashed" for key in slip.keys}
        untried = tuple(key for key in keys if key not in self._sound and key not in met)
        pitfall = self._ask(situation, foreseen, self._project(situation), untried)
        return None if not pitfall or self._is_cleared(pitfall) or _prepares(action, pitfall.slips[0]) else pitfall

    def _is_cleared(self, pitfall: Pitfall) -> bool:
        """Return whether this run has found otherwise, or has done something about it."""
        slip = pitfall.slips[0]
        if slip.keys and slip.keys[0] in self._sound:
            return True
        return bool(slip.culprit) and any(bears_on(change, slip) for change in self._changes)

    def _known(self, situation: Situation, slip: Slip) -> Pitfall:
        """Return the slips like this one, from the nearest source that has a fix: this run, its project, or any."""
        known = Pitfall(tuple(one for one in reversed(self._slips.values()) if one.subject == slip.subject))
        if known.fix or not situation.has_others:
            return known
        # What stands in for a missing program differs by project.
        project = self._project(situation) if slip.kind == "refused" else ""
        return Pitfall((*known.slips, *self._ask(situation, alike, project, slip.subject)))

    def _ask(self, situation: Situation, question: Callable[..., T], *arguments: Hashable, keep: bool = False) -> T:
        """Put a question to this user's other runs."""
        return self._experience.ask(situation.scope.user, situation.trace.lineage, question, *arguments, keep=keep)

    def _project(self, situation: Situation) -> str:
        if not self._course.project and (self._named is None or not self._current):
            task = "\n".join(step.text for step in situation.steps[:OPENING_STEPS] if voice(step) == "user")
            self._named = self._ask(situation, project_named, task)
        return self._course.project or self._named or ""


def until_change(intent: Intent) -> Iterator[Action]:
    """Yield a reply's actions up to the first that changes something, which may prepare for the next."""
    for action in intent.actions:
        yield action
        if action.changes:
            return


def is_absence(slip: Slip) -> bool:
    """Return whether an error says that something is not there, as against too large, or a folder, or another's."""
    return any(words in slip.line.lower() for words in ("no such", "not exist", "not found"))


def verdict_on_warning(reminder: ReminderRecord, later: Sequence[tuple[Attempt, Slip | None]]) -> Verdict | None:
    """Return what came of a warning, from the attempts since it and their slips."""
    for attempt, slip in later:
        if attempt.ref == later[0][0].ref and attempt.action.description[: len(reminder.about) - 1] in reminder.about:
            return "borne out" if slip else "misfired"
    return "heeded" if later else None


def fitted(*parts: str | Sequence[str]) -> str:
    """Return a reminder from Clew's own lines and lists of quotations, of which the longest are cut until all fits.

    Each command and error stands on a quoted line of its own, so that it reads as data.
    """
    for limit in count(REMINDER_LENGTH, -8):
        blocks = (
            [part] if isinstance(part, str) else [f"> {clip(squeeze(one), limit)}" for one in part] for part in parts
        )
        text = "\n".join(line for block in blocks for line in block)
        if len(text) <= REMINDER_LENGTH or limit <= SHORTEST:
            break
    return text


def _verdict_on_note(pitfall: Pitfall, found: SlipFinding) -> Verdict | None:
    latest, fix, action = pitfall.slips[0], pitfall.fix, found.action
    if found.slip:
        return "borne out" if found.slip.subject == pitfall.subject else None
    if latest.culprit and bears_on(action, latest):
        return "heeded"
    if latest.keys and latest.keys[0] in found.keys:
        return "misfired"
    return "heeded" if fix and any(one.program == fix.program for one in (*action.commands, action.main)) else None


def _lacks_file(slip: Slip) -> bool:
    return is_absence(slip) and (is_path(slip.culprit) or slip.program in FILE_TOOLS)


def _stands(slip: Slip, action: Action) -> bool:
    """Return whether a slip's cause outlasts an action. Any work may add a target, but little adds a program."""
    same_tool = not action.commands and action.main.program == slip.program
    return not bears_on(action, slip) and (slip.never_started or action.looks or same_tool)


def _prepares(action: Action, slip: Slip) -> bool:
    return len(action.commands) > 1 and bool(slip.culprit) and bears_on(action, slip)


def _worth_recalling(slip: Slip, known: Pitfall) -> Slip | None:
    """Return an earlier slip like this one: in this run, or in others if they did not see its fix at once."""
    others = [one for one in known.slips if one.ref != slip.ref]
    same = [one for one in others if one.run == slip.run and one.keys[:1] == slip.keys[:1]]
    if len(same) == 1 and slip.keys and slip.kind != "crashed":
        return same[0]
    is_plain = slip.kind == "hung" or 2 * sum(one.plain for one in others) >= len(others)
    if not known.fix or is_plain or (slip.kind == "crashed" and known.support == 1):
        return None
    return next(one for one in others if one.fix == known.fix)


def _forewarning(pitfall: Pitfall) -> Advice:
    first, *others = examples = pitfall.examples[:ERRORS_SHOWN]
    opening = f"This failed in {_runs(pitfall)} ({', '.join(short(slip.ref) for slip in examples)}):"
    shown = [first.program, first.line] if first.kind == "rejected" else _shown(first)  # not another task's records
    quotations = [*shown, *(slip.line for slip in others)]
    return _advice(pitfall.subject, opening, quotations, examples, pitfall.fix)._replace(lasting=True)


def _advice(subject: str, opening: str, quotations: list[str], slips: Sequence[Slip], fix: Fix | None) -> Advice:
    """Return advice that cites every step that it quotes, so that forgetting one takes the reminder with it."""
    cites = [ref for slip in slips for ref in (slip.ref, *slip.sources)]
    if fix is None:
        return Advice(subject, fitted(opening, quotations), cites)
    how = "The error went away after this" if fix.prepares else "What worked instead"
    return Advice(subject, fitted(opening, quotations, f"{how} ({short(fix.ref)}):", [fix.text]), [*cites, fix.ref])


def _runs(pitfall: Pitfall) -> str:
    return "an earlier run" if len(pitfall.runs) == 1 else f"{len(pitfall.runs)} earlier runs"


def _shown(slip: Slip) -> list[str]:
    """Return the action and the error. A crash is shown by the line of the script that it was over."""
    if slip.kind == "crashed":
        return [f"{slip.action}, with the line: {slip.keys[0].removeprefix('line ')}", slip.line]
    return [slip.line] if slip.action in slip.line else [slip.action, slip.line]
