"""The two cues: an action that slips as it did before, and one that needs a file that is gone."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from clew.coach.cue import Advice, Intent, Situation, Verdict
from clew.coach.pitfalls import wording
from clew.coach.pitfalls.experience import Experience
from clew.coach.pitfalls.fixes import bears_on
from clew.coach.pitfalls.foresight import Prospect, foreseen, project_named, prospects
from clew.coach.pitfalls.pitfall import Pitfall
from clew.coach.pitfalls.shapes import FILE_TOOLS, Shape
from clew.coach.pitfalls.slips import Slip, signs_in
from clew.coach.pitfalls.table import Table
from clew.coach.pitfalls.verdicts import verdict_on_note, verdict_on_warning
from clew.coach.pitfalls.watch import Watch
from clew.ledger.voices import voice
from clew.trace.history import digest
from clew.trace.records import Reminder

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
                return Advice(f"{absence.path} {absence.ref}", *wording.absent(absence))
        return None

    def after(self, situation: Situation) -> Iterator[Advice]:
        """A removal that fails over one file looks as if it did nothing, and agents often send it again."""
        self._watch.catch_up(situation)
        slip = _fresh_slip(self._watch, situation)
        if slip and (gone := self._watch.missing.removed_in_passing(slip)):
            yield Advice(f"removed at {slip.ref}", *wording.removed_anyway(slip, gone))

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
                    return Advice(slip.keys[0], *wording.again(slip, fix))
            if situation.has_others and (pitfall := self._foreseen(situation, shape)):
                slip = pitfall.slips[0]
                fix = self._known(situation, slip).fix or pitfall.fix
                return Advice(f"{self._project(situation)} {slip.keys[0]}", *wording.as_before(pitfall, fix))
        return None

    def after(self, situation: Situation) -> Iterator[Advice]:
        self._watch.catch_up(situation)
        if situation.has_others and not self._current:
            self._current = self._experience.catch_up(but_runs=situation.trace.lineage[:1])
        if (slip := _fresh_slip(self._watch, situation)) and slip.program not in FILE_TOOLS:
            known = self._known(situation, slip)
            if not _was_warned(situation, self._watch) and (earlier := _worth_recalling(slip, known)):
                yield self._advice(situation, known, wording.met_before(slip, earlier, known.fix))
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
                yield self._advice(situation, pitfall, wording.ahead(pitfall), lasting=True)

    def _prospects(self, situation: Situation, project: str) -> list[Prospect]:
        return self._use(situation, lambda table: table.cached(prospects, project, tuple(situation.trace.lineage)))

    def _use(self, situation: Situation, work: Callable[[Table], T]) -> T:
        return self._experience.use(lambda table: work(table.of(situation.scope.user)))

    def _advice(self, situation: Situation, pitfall: Pitfall, said: wording.Said, *, lasting: bool = False) -> Advice:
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
