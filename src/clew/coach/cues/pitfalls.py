"""The cues for an action that slips as it did before, or needs a file that is gone."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import count, takewhile
from typing import TypeVar

from clew.bounded import keep_latest
from clew.coach.cue import REMINDER_LENGTH, Advice, Intent, Situation, Verdict
from clew.coach.cues.missing import Absence, Missing
from clew.coach.experience import Experience, Prospect, foreseen, project_named, prospects
from clew.coach.fixes import Course, SlipFinding, bears_on
from clew.coach.shapes import FILE_TOOLS, Shape, read_shape
from clew.coach.slips import Fix, Pitfall, Slip, signs_in
from clew.ledger.reading import Attempt, Move, Pairing, moves
from clew.ledger.speakers import evidence, is_from_user, voice
from clew.store.history import digest
from clew.store.records import Reminder
from clew.store.refs import short
from clew.store.slips import SlipTable
from clew.words import clip, squeeze

OUTCOMES_KEPT = 60
SLIPS_KEPT = 40
KEYS_KEPT = 4000
CHANGES_KEPT = 40


class Watch:
    def __init__(self) -> None:
        self.course = Course()
        self.missing = Missing()
        self.outcomes: deque[SlipFinding] = deque(maxlen=OUTCOMES_KEPT)
        self.slips: dict[str, Slip] = {}  # by ref, oldest first
        self.standing: dict[str, Slip] = {}  # by key, those whose cause nothing since can have removed
        self.sound: dict[str, None] = {}  # the keys that proved in order
        self.changes: deque[Shape] = deque(maxlen=CHANGES_KEPT)
        self._last: Attempt | None = None
        self._early = ""  # the ref of a result that was taken before the ledger had it
        self._read = 0  # steps, that were searched for the user's turns

    def catch_up(self, situation: Situation) -> None:
        new = list(takewhile(lambda attempt: attempt is not self._last, reversed(situation.ledger.attempts)))
        turn = self._new_turn(situation)
        for attempt in reversed(new):
            if turn is not None and turn < attempt.move.item.position:
                turn = None
                self._doubt()
            self._last = attempt
            if attempt.result.ref != self._early:
                self._take(attempt)
        if turn is not None:
            self._doubt()
        for attempt in _relayed(situation):
            if attempt.result.ref != self._early:
                self._early = attempt.result.ref
                self._take(attempt)

    def shape(self, move: Move) -> Shape:
        return read_shape(move, self.course.scripts)

    def since(self, position: int) -> list[SlipFinding]:
        """The outcomes of the calls that were made at a place in the run, or later."""
        return [outcome for outcome in self.outcomes if outcome.attempt.move.item.position >= position]

    def _new_turn(self, situation: Situation) -> int | None:
        """Where the user last spoke, if that is news."""
        order = situation.trace.order
        unread, self._read = range(self._read, len(order)), len(order)
        return next((i for i in reversed(unread) if is_from_user(order[i]) and evidence(order[i].text).strip()), None)

    def _doubt(self) -> None:
        """Between two turns, the user may have put anything right."""
        self.standing.clear()
        self.missing.clear()

    def _take(self, attempt: Attempt) -> None:
        outcome = self.course.take(attempt)
        shape, slip = outcome.shape, outcome.slip
        self.outcomes.append(outcome)
        self.missing.take(outcome)
        if not slip or len(shape.commands) > 1:
            self.standing = {key: old for key, old in self.standing.items() if _stands(old, shape)}
            if not shape.is_inquiry and (shape.action.changes or shape.writes or shape.enters or shape.subcommand):
                self.changes.append(shape)
        for key in outcome.sound_keys:
            self.standing.pop(key, None)
            keep_latest(self.sound, key, None, KEYS_KEPT)
        for one in filter(None, [slip, *outcome.fixed]):
            keep_latest(self.slips, one.ref, one, SLIPS_KEPT)
        if slip and slip.keys and slip.kind != "crashed":  # a script may be meant to crash
            keep_latest(self.standing, slip.keys[0], slip, SLIPS_KEPT)


def _stands(slip: Slip, shape: Shape) -> bool:
    """Any work may give a program the option or the target that it lacked. Little makes a program appear."""
    same_tool = not shape.shell and shape.main.program == slip.program
    return not bears_on(shape, slip) and (slip.never_started or shape.is_inquiry or same_tool)


def _relayed(situation: Situation) -> Iterator[Attempt]:
    """A result that comes as the user's message is not in the ledger while it is the newest step."""
    steps = situation.steps
    if len(steps) > 1 and steps[-1].role == "user" and voice(steps[-1]) == "tool" and voice(steps[-2]) == "agent":
        pairing = Pairing()
        for move in moves(steps[-2], len(situation.trace.order) - 2):
            pairing.called(move)
        yield from filter(None, [pairing.answered(steps[-1])])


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


def verdict_on_warning(reminder: Reminder, later: list[SlipFinding]) -> Verdict:
    first = later[0].attempt.move.item.ref
    for attempt, _, slip, _ in (one for one in later if one.attempt.move.item.ref == first):
        if attempt.move.action.description[: len(reminder.about) - 1] in reminder.about:
            return "borne out" if slip else "misfired"
    return "heeded"


def verdict_on_note(pitfall: Pitfall, outcome: SlipFinding) -> Verdict | None:
    latest, fix = pitfall.slips[0], pitfall.fix
    if outcome.slip:
        return "borne out" if outcome.slip.subject == pitfall.subject else None
    if bears_on(outcome.shape, latest) and latest.culprit:
        return "heeded"
    if latest.keys and latest.keys[0] in outcome.shape.keys:
        return "misfired"
    return "heeded" if fix and any(one.program == fix.program for one in outcome.shape.commands) else None


TOLD_EARLY = 3  # pitfalls in a run, the most
JUDGED = 6  # of the actions since a reminder, the latest; earlier requests have looked at the others
OPENING_STEPS = 6  # among which the task is
T = TypeVar("T")


class MissingFile:
    name = "missing file"

    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        self._watch.catch_up(situation)
        for shape in _until_change(self._watch, intent):
            if absence := self._watch.missing.needed_by(shape):
                return Advice(f"{absence.path} {absence.ref}", *absent(absence))
        return None

    def after(self, situation: Situation) -> Iterator[Advice]:
        """A removal that fails over one file looks as if it did nothing, and agents often send it again."""
        self._watch.catch_up(situation)
        slip = _fresh_slip(self._watch, situation)
        if slip and (gone := self._watch.missing.removed_in_passing(slip)):
            yield Advice(f"removed at {slip.ref}", *removed_anyway(slip, gone))

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        self._watch.catch_up(situation)
        if not (later := self._watch.since(reminder.position - bool(reminder.about))):
            return None
        if reminder.about:
            return verdict_on_warning(reminder, later)
        return "borne out" if later[0].slip and later[0].slip.program == "rm" else "heeded"


class KnownSlip:
    name = "pitfall"

    def __init__(self, watch: Watch, experience: Experience) -> None:
        self._watch = watch
        self._experience = experience
        self._current = False  # whether what other runs had written when this one began has been read
        self._named: str | None = None  # the project that the task names
        self._told: dict[str, Pitfall] = {}  # by the digest of the subject

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        watch = self._watch
        watch.catch_up(situation)
        for shape in _until_change(watch, intent):
            if shape.is_guarded:
                continue
            for slip in (watch.standing[key] for key in shape.keys if key in watch.standing):
                if not _prepares(shape, slip) and not watch.missing.concerns(slip):
                    fix = self._known(situation, slip).fix
                    return Advice(slip.keys[0], *again(slip, fix))
            if situation.has_others and (pitfall := self._foreseen(situation, shape)):
                slip = pitfall.slips[0]
                fix = self._known(situation, slip).fix or pitfall.fix
                return Advice(f"{self._project(situation)} {slip.keys[0]}", *as_before(pitfall, fix))
        return None

    def after(self, situation: Situation) -> Iterator[Advice]:
        self._watch.catch_up(situation)
        if situation.has_others and not self._current:
            self._current = self._experience.catch_up(but_runs=situation.trace.lineage[:1])
        if (slip := _fresh_slip(self._watch, situation)) and slip.program not in FILE_TOOLS:
            known = self._known(situation, slip)
            if not _was_warned(situation, self._watch) and (earlier := _worth_recalling(slip, known)):
                yield self._advice(situation, known, met_before(slip, earlier, known.fix))
        if situation.has_others:
            yield from self._early(situation)

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        self._watch.catch_up(situation)
        later = self._watch.since(reminder.position - bool(reminder.about))
        if reminder.about:
            return verdict_on_warning(reminder, later) if later else None
        pitfall = self._told.get(reminder.subject)
        verdicts = (verdict_on_note(pitfall, one) for one in later[-JUDGED:] if pitfall)
        return next(filter(None, verdicts), None)

    def _early(self, situation: Situation) -> Iterator[Advice]:
        if sum(one.lasting and one.cue == self.name for one in situation.trace.reminders) >= TOLD_EARLY:
            return
        watch, project = self._watch, self._project(situation)
        signs = signs_in(watch.outcomes[-1].shape) if watch.outcomes else set()
        met = {slip.subject for slip in watch.slips.values()}
        for pitfall, common, heralds in self._prospects(situation, project)[: 4 * TOLD_EARLY]:
            if (common or heralds & signs) and pitfall.subject not in met and not self._is_cleared(pitfall):
                yield self._advice(situation, pitfall, ahead(pitfall), lasting=True)

    def _prospects(self, situation: Situation, project: str) -> list[Prospect]:
        return self._use(situation, lambda table: table.cached(prospects, project, tuple(situation.trace.lineage)))

    def _use(self, situation: Situation, work: Callable[[SlipTable], T]) -> T:
        return self._experience.use(lambda table: work(table.of(situation.scope.user)))

    def _advice(self, situation: Situation, pitfall: Pitfall, said: Said, *, lasting: bool = False) -> Advice:
        self._told[digest(pitfall.subject)] = pitfall
        return Advice(pitfall.subject, *said, lasting=lasting)

    def _foreseen(self, situation: Situation, shape: Shape) -> Pitfall | None:
        watch, project = self._watch, self._project(situation)
        met = {key for slip in watch.slips.values() if slip.kind != "crashed" for key in slip.keys}
        keys = [key for key in shape.keys if key not in watch.sound and key not in met]
        pitfall = self._use(situation, lambda table: foreseen(table, keys, project, situation.trace.lineage))
        return None if not pitfall or self._is_cleared(pitfall) or _prepares(shape, pitfall.slips[0]) else pitfall

    def _is_cleared(self, pitfall: Pitfall) -> bool:
        """Whether this run has found otherwise, or has done something about it."""
        slip = pitfall.slips[0]
        if slip.keys and slip.keys[0] in self._watch.sound:
            return True
        return bool(slip.culprit) and any(bears_on(change, slip) for change in self._watch.changes)

    def _known(self, situation: Situation, slip: Slip) -> Pitfall:
        """The slips like this one, from the nearest source that has a fix: this run, its project, or any."""
        known = Pitfall(tuple(one for one in reversed(self._watch.slips.values()) if one.subject == slip.subject))
        if known.fix or not situation.has_others:
            return known
        project, own = self._project(situation), situation.trace.lineage
        anywhere = not project or slip.kind != "refused"  # what stands in for a missing program differs by project
        alike = self._use(situation, lambda table: table.alike(slip.subject, None if anywhere else project))
        return Pitfall((*known.slips, *(one for one in alike if one.run not in own)))

    def _project(self, situation: Situation) -> str:
        if not self._watch.course.project and (self._named is None or not self._current):
            task = "\n".join(step.text for step in situation.steps[:OPENING_STEPS] if voice(step) == "user")
            self._named = self._use(situation, lambda table: project_named(table, task))
        return self._watch.course.project or self._named or ""


def _until_change(watch: Watch, intent: Intent) -> Iterator[Shape]:
    """One call of a reply may prepare for the next."""
    for move in intent.moves:
        yield (shape := watch.shape(move))
        if move.action.changes or shape.writes:
            return


def _prepares(shape: Shape, slip: Slip) -> bool:
    return shape.shell and len(shape.commands) > 1 and bool(slip.culprit) and bears_on(shape, slip)


def _fresh_slip(watch: Watch, situation: Situation) -> Slip | None:
    """One among the results of the agent's latest reply."""
    for outcome in reversed(watch.outcomes):
        latest = watch.outcomes[-1].attempt
        if latest.result.ref != situation.steps[-1].ref or outcome.attempt.move.item.ref != latest.move.item.ref:
            break
        if outcome.slip:
            return outcome.slip
    return None


def _was_warned(situation: Situation, watch: Watch) -> bool:
    """Whether the agent made its latest call against a warning, so that a note would only repeat that."""
    made = watch.outcomes[-1].attempt.move.item.position
    return any(one.about and one.position >= made for one in situation.trace.reminders[-1:])


def _worth_recalling(slip: Slip, known: Pitfall) -> Slip | None:
    """An earlier slip like this one: in this run, or in others if they did not see its fix at once."""
    others = [one for one in known.slips if one.ref != slip.ref]
    same = [one for one in others if one.run == slip.run and one.keys[:1] == slip.keys[:1]]
    if len(same) == 1 and slip.keys and slip.kind != "crashed":
        return same[0]
    is_plain = slip.kind == "hung" or 2 * sum(one.plain for one in others) >= len(others)
    if not known.fix or is_plain or (slip.kind == "crashed" and known.support == 1):
        return None
    return next(one for one in others if one.fix == known.fix)
