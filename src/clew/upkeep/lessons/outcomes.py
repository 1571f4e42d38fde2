"""How the runs ended in which each lesson was shown, and which lessons that retires.

Nobody assigned the doses at random, so harm is a sign and no proof: whatever else changed with the dose counts too.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from msgspec.structs import astuple, replace

from clew.coach.coach import SUBJECT_MISFIRES
from clew.coach.cues.lessons import remedies, tries_at, verdict_on
from clew.library.lessons import FOLDER, Lesson, Outcomes, StoreOutcomes
from clew.store.history import digest
from clew.store.records import Finish, Note, Record, ReminderRecord, Sequel, Start
from clew.store.step import Step
from clew.store.store import Store
from clew.upkeep.lessons.findings import task_digest
from clew.words import squeeze

# How many times likelier harm must make the outcomes than chance does. A likelihood ratio may be looked at after every
# run, where a p-value would in the end cry wolf.
EVIDENCE = 100.0
HARMS = (1 / 2, 1 / 4, 1 / 10)  # the ratios of the odds of success that are weighed, from slight to ruinous
NAME_LENGTH = 8  # characters of a ref's digest; the ref itself has words that may have to be forgotten
Contrast = tuple[int, ...]  # for one setting: successes and runs with a lesson, and the same without it


class RunEnding(NamedTuple):
    setting: Hashable  # equal for runs that can be compared
    dose: frozenset[str]
    success: bool
    time: str = ""


class Harm(NamedTuple):
    shared: bool  # another lesson, or the dose as a whole, explains it as well
    text: str


class _Showing(NamedTuple):
    time: str
    success: bool | None
    verdict: str | None
    name: str  # of the ref under which the lesson was shown


def judged(lessons: Sequence[Lesson], store: Store) -> list[Lesson]:
    """Return the same lessons, with `shown` brought up to date, and retired where they misfire or harm."""
    register = _Register(lessons)
    for head in store.runs.heads(None) if lessons else ():  # one at a time, so that a large store is never in memory
        register.take(store.runs.read(head.id).records)
    doses = Counter(setting for setting, _ in {(one.setting, one.dose) for one in register.endings})
    endings = [one for one in register.endings if doses[one.setting] > 1]  # which in most stores is few
    return [
        _retired_if_failing(_tallied(lesson, shown, store.id), shown, endings)
        if (shown := register.showings.get(lesson.ref))
        else lesson
        for lesson in lessons
    ]


class _Register:
    """Takes in runs, and keeps of each only what it was shown and how it ended."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self.showings: defaultdict[str, list[_Showing]] = defaultdict(list)
        self.endings: list[RunEnding] = []
        self._lessons = {lesson.ref: lesson for lesson in lessons}
        self._remedies = {lesson.ref: remedies(lesson.advice) for lesson in lessons}
        self._now_at: dict[str, str | None] = {ref: ref for ref in self._lessons}

    def take(self, records: Sequence[Record]) -> None:
        if not records or not isinstance(start := records[0], Start) or start.aside:
            return
        sequels = {record.reminder: record.verdict for record in records if isinstance(record, Sequel)}
        steps, success, model, dose = list[Step](), None, start.model, set[str]()
        first: dict[str, tuple[int, str]] = {}  # by lesson: after how many steps it came, and under which ref
        verdicts: dict[str, str] = {}
        for record in records:
            if isinstance(record, Step | Finish):
                success = record.success if isinstance(record, Finish) else None
                steps += [record] if isinstance(record, Step) else []
            elif isinstance(record, Note | ReminderRecord) and not record.shadow:
                cited = {cite: self._find(cite, record) for cite in record.cites if cite.startswith(f"{FOLDER}/")}
                if isinstance(record, Note) and record.kind == "lessons":
                    model = model or record.model
                    dose |= {ref or cite for cite, ref in cited.items()}  # one that has gone may still be the culprit
                for cite, ref in ((cite, ref) for cite, ref in cited.items() if ref):
                    first.setdefault(ref, (len(steps), cite))
                    if isinstance(record, ReminderRecord) and not record.about and record.ref in sequels:
                        verdicts[ref] = sequels[record.ref]
        said = " ".join(step.full_text for step in steps if step.role == "assistant") if first else ""
        for ref, (at, cite) in first.items():
            verdict = self._followed(ref, said, steps[at:]) or verdicts.get(ref)
            self.showings[ref].append(_Showing(start.time, success, verdict, _name(cite)))
        if success is not None and not start.parent and (task := task_digest(steps)):
            self.endings.append(RunEnding((model, task), frozenset(dose), success, start.time))

    def _followed(self, ref: str, said: str, later: Sequence[Step]) -> str | None:
        # A lesson of certain projects is not answerable for the others, though a full dose gives it there.
        if (projects := self._lessons[ref].projects) and not any(f"{project}/" in said for project in projects):
            return None
        named = [one for one in self._remedies[ref] if max((one.program, *one.words), key=len) in said]
        return verdict_on(named, tries_at(named, later)) if named else None

    def _find(self, cite: str, shown: Note | ReminderRecord) -> str | None:
        """Return a lesson's ref. One that has moved is known by a name that it had, its file's name, or its words."""
        if cite not in self._now_at:
            lessons, text = self._lessons.values(), squeeze(shown.text)
            found = (
                [one for one in lessons if any(_name(cite) in tally.names for tally in one.tallies)]
                or [one for one in lessons if one.ref.endswith(f"/{cite.rpartition('/')[2]}")]
                or [one for one in lessons if one.ref not in shown.cites and squeeze(one.told) in text]
            )
            self._now_at[cite] = found[0].ref if len(found) == 1 else None
        return self._now_at[cite]


def _name(ref: str) -> str:
    return digest(ref)[:NAME_LENGTH]


def _tallied(lesson: Lesson, showings: Sequence[_Showing], store: str) -> Lesson:
    """Return the lesson with this machine's part of its outcomes counted again. Every other machine's stays."""
    ends, verdicts = [one.success for one in showings], [one.verdict for one in showings]
    counts = len(ends), ends.count(True), ends.count(False), verdicts.count("misfired"), verdicts.count("heeded")
    tallies = {tally.store: tally for tally in lesson.tallies}
    parts = zip(astuple(lesson.shown), astuple(tallies.get(store, StoreOutcomes())), counts, strict=False)
    shown = Outcomes(*(max(total - old, 0) + new for total, old, new in parts))
    tallies[store] = StoreOutcomes(*counts, store, tuple(sorted({one.name for one in showings})))
    return replace(lesson, shown=shown, tallies=tuple(tallies[name] for name in sorted(tallies)))


def _retired_if_failing(lesson: Lesson, showings: Sequence[_Showing], endings: Sequence[RunEnding]) -> Lesson:
    if lesson.status == "retired":
        return lesson
    since = [one.verdict for one in showings if one.time > lesson.restored]
    misfired = since.count("misfired") if lesson.restored else lesson.shown.misfired
    worked = since.count("heeded") if lesson.restored else lesson.shown.worked
    if misfired >= SUBJECT_MISFIRES and misfired > worked:
        because = f"its advice failed in {misfired} of the {misfired + worked} runs that followed it"
        return replace(lesson, status="retired", because=because, approved_by="")
    harm = harm_of(lesson.ref, [one for one in endings if one.time > lesson.restored or lesson.ref not in one.dose])
    if harm and not harm.shared:
        return replace(lesson, status="retired", because=harm.text, approved_by="", suspicion="")
    return replace(lesson, suspicion=harm.text if harm else "")


def harm_of(lesson: str, endings: Sequence[RunEnding]) -> Harm | None:
    """Return the harm that a lesson seems to do. It is its own if it still shows with each other lesson held fixed."""
    if not _shows_harm(contrasts := _contrasts(lesson, endings)):
        return None
    others = set[str]().union(*{one.dose for one in endings}) - {lesson}
    shared = not all(_shows_harm(_contrasts(lesson, endings, other)) for other in others)
    counts = "{} of {} runs succeeded with it, and {} of {}".format(*map(sum, zip(*contrasts, strict=True)))
    doubt = ", but it came with other lessons, and `clew calibrate` can measure them together" * shared
    return Harm(shared, f"{counts} of the same tasks and models without it{doubt}")


def _contrasts(lesson: str, endings: Sequence[RunEnding], fixed: str | None = None) -> list[Contrast]:
    counts: defaultdict[Hashable, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for setting, dose, success, _ in endings:
        row, at = counts[setting, fixed in dose], 0 if lesson in dose else 2
        row[at] += success
        row[at + 1] += 1
    return [tuple(row) for row in counts.values() if row[1] and row[3]]


def _shows_harm(contrasts: Sequence[Contrast]) -> bool:
    alike = Counter(contrasts).items()
    logs = (sum(count * _log_ratio(contrast, odds) for contrast, count in alike) for odds in HARMS)
    return sum(math.exp(min(log, 50)) for log in logs) / len(HARMS) >= EVIDENCE


def _log_ratio(contrast: Contrast, odds: float) -> float:
    """Weigh Fisher's noncentral hypergeometric against the central. A task's difficulty cancels out."""
    won, given, won_spared, spared = contrast
    wins = won + won_spared
    ways = [
        _log_choose(given, k) + _log_choose(spared, wins - k) + (k - won) * math.log(odds)
        for k in range(max(wins - spared, 0), min(wins, given) + 1)
    ]
    most = max(ways)
    return _log_choose(given + spared, wins) - most - math.log(sum(math.exp(way - most) for way in ways))


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
