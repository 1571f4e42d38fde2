"""How the runs ended in which each lesson was shown, and which lessons that retires."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import astuple, replace

from clew.coach.coach import SUBJECT_MISFIRES
from clew.coach.cues.lessons import remedies, tries_at, verdict_on
from clew.library.lessons import FOLDER, Lesson, Outcomes, StoreOutcomes
from clew.store.history import digest
from clew.store.records import Note, Reminder
from clew.store.refs import new_id
from clew.store.store import Store
from clew.store.traces import Traces
from clew.upkeep.lessons.findings import Account, accounts
from clew.words import squeeze

# Whether runs do worse with a lesson in their dose than runs of the same task and model do without it.
#
# Nobody assigned the doses at random, so this is a sign and no proof: whatever else changed with the dose counts too.

# How many times likelier harm must make the outcomes than chance does. A likelihood ratio may be looked at after every
# run, where a p-value would in the end cry wolf.
EVIDENCE = 100.0
HARMS = (1 / 2, 1 / 4, 1 / 10)  # the ratios of the odds of success that are weighed, from slight to ruinous


class RunEnding(NamedTuple):
    setting: Hashable  # equal for runs that can be compared
    dose: frozenset[str]
    success: bool


class Harm(NamedTuple):
    given: tuple[int, int]  # of the comparable runs with the lesson, how many succeeded and how many there were
    spared: tuple[int, int]  # and of those without it
    shared: bool  # another lesson, or the dose as a whole, explains it as well

    def __str__(self) -> str:
        counts = f"{self.given[0]} of {self.given[1]} runs succeeded with it, and {self.spared[0]} of {self.spared[1]}"
        doubt = ", but it came with other lessons, and `clew calibrate` can measure them together" * self.shared
        return f"{counts} of the same tasks and models without it{doubt}"


class _Table(NamedTuple):
    won: int
    given: int
    won_spared: int
    spared: int


def contrasted(endings: Sequence[RunEnding]) -> list[RunEnding]:
    """Those whose setting was tried with more than one dose. In most stores that is few."""
    doses = Counter(setting for setting, _ in {(one.setting, one.dose) for one in endings})
    return [one for one in endings if doses[one.setting] > 1]


def harm_of(lesson: str, endings: Sequence[RunEnding]) -> Harm | None:
    """It is the lesson's own only if it still shows with each other lesson held fixed in turn."""
    tables = list(_tables(lesson, endings))
    if not _shows_harm(tables):
        return None
    others = sorted({other for dose in {one.dose for one in endings} for other in dose} - {lesson})
    shared = not all(_shows_harm(list(_tables(lesson, endings, other))) for other in others)
    won, given, won_spared, spared = map(sum, zip(*tables, strict=True))
    return Harm((won, given), (won_spared, spared), shared)


def _tables(lesson: str, endings: Sequence[RunEnding], fixed: str | None = None) -> Iterator[_Table]:
    counts: defaultdict[Hashable, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for setting, dose, success in endings:
        row, at = counts[setting, fixed in dose], 0 if lesson in dose else 2
        row[at] += success
        row[at + 1] += 1
    return (_Table(*row) for row in counts.values() if row[1] and row[3])


def _shows_harm(tables: Sequence[_Table]) -> bool:
    alike = Counter(tables).items()
    logs = (sum(count * _log_ratio(table, odds) for table, count in alike) for odds in HARMS)
    return sum(math.exp(min(log, 50)) for log in logs) / len(HARMS) >= EVIDENCE


def _log_ratio(table: _Table, odds: float) -> float:
    """Fisher's noncentral hypergeometric against the central. Given its successes, a task's difficulty drops out."""
    won, given, won_spared, spared = table
    wins = won + won_spared
    ways = [
        _log_choose(given, k) + _log_choose(spared, wins - k) + (k - won) * math.log(odds)
        for k in range(max(wins - spared, 0), min(wins, given) + 1)
    ]
    most = max(ways)
    return _log_choose(given + spared, wins) - most - math.log(sum(math.exp(way - most) for way in ways))


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


NAME_LENGTH = 8  # characters of a ref's digest; the ref itself has words that may have to be forgotten


class _Showing(NamedTuple):
    time: str
    success: bool | None
    verdict: str | None
    name: str


def judged(lessons: Sequence[Lesson], traces: Traces) -> list[Lesson]:
    """The same lessons, with `shown` brought up to date, and retired where they misfire or harm."""
    register = _Register([lesson for lesson in lessons if lesson.ref])
    for account in accounts(traces.store) if register.lessons else ():
        register.take(account)
    if not register.showings:
        return list(lessons)
    store, compared = _store_id(traces.store), set(contrasted([ending for _, ending in register.endings]))
    endings = [(time, ending) for time, ending in register.endings if ending in compared]
    return [
        _retired_if_failing(_tallied(lesson, shown, store), shown, endings)
        if (shown := register.showings.get(lesson.ref))
        else lesson
        for lesson in lessons
    ]


class _Register:
    """Takes in runs, and keeps little of each."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self.lessons = {lesson.ref: lesson for lesson in lessons}
        self.showings: defaultdict[str, list[_Showing]] = defaultdict(list)
        self.endings: list[tuple[str, RunEnding]] = []
        self._remedies = {lesson.ref: remedies(lesson.advice) for lesson in lessons}
        self._moved: dict[str, str | None] = {}

    def take(self, account: Account) -> None:
        first: dict[str, tuple[int, str]] = {}  # by lesson: after how many steps it came, and under which ref
        verdicts: dict[str, str] = {}
        dose, model = set(), account.model
        for at, telling in account.tellings:
            standing = isinstance(telling, Note) and telling.kind == "lessons"
            model = telling.model if isinstance(telling, Note) and standing and not model else model
            for cite in (cite for cite in telling.cites if cite.startswith(f"{FOLDER}/")):
                ref = self._now_at(cite, telling)
                dose |= {ref or cite} if standing else set()  # one that has gone may still be the culprit
                if ref:
                    first.setdefault(ref, (at, cite))
                    if account.verdicts.get(telling.ref) and isinstance(telling, Reminder) and not telling.about:
                        verdicts[ref] = account.verdicts[telling.ref]
        for ref, (at, cite) in first.items():
            verdict = self._followed(ref, account, at) or verdicts.get(ref)
            self.showings[ref].append(_Showing(account.time, account.success, verdict, _name(cite)))
        if account.task and account.success is not None:
            self.endings.append((account.time, RunEnding((model, account.task), frozenset(dose), account.success)))

    def _followed(self, ref: str, account: Account, at: int) -> str | None:
        """A lesson of certain projects is not answerable for the others, though a full dose gives it there."""
        advised, projects = self._remedies[ref], self.lessons[ref].projects
        if projects and not any(f"{project}/" in account.said for project in projects):
            return None
        named = [remedy for remedy in advised if max((remedy.program, *remedy.words), key=len) in account.said]
        return verdict_on(named, tries_at(named, account.steps[at:])) if named else None

    def _now_at(self, cite: str, telling: Note | Reminder) -> str | None:
        """A lesson that has moved is known by a name that it was counted under, its file's name, or its words."""
        if cite in self.lessons:
            return cite
        if cite not in self._moved:
            lessons, text = self.lessons.values(), squeeze(telling.text)
            file = f"/{cite.rpartition('/')[2]}"
            found = (
                [one for one in lessons if any(_name(cite) in tally.names for tally in one.tallies)]
                or [one for one in lessons if one.ref.endswith(file)]
                or [one for one in lessons if one.ref not in telling.cites and squeeze(one.told) in text]
            )
            self._moved[cite] = found[0].ref if len(found) == 1 else None
        return self._moved[cite]


def _tallied(lesson: Lesson, showings: Sequence[_Showing], store: str) -> Lesson:
    """This machine's part is counted anew, and every other's stays."""
    ends, verdicts = [one.success for one in showings], [one.verdict for one in showings]
    counts = len(ends), ends.count(True), ends.count(False), verdicts.count("misfired"), verdicts.count("heeded")
    new = StoreOutcomes(*counts, store, tuple(sorted({one.name for one in showings})))
    old = next((tally for tally in lesson.tallies if tally.store == store), StoreOutcomes())
    rest = (max(total - own, 0) for total, own in zip(astuple(lesson.shown), astuple(old), strict=False))
    shown = Outcomes(*(others + own for others, own in zip(rest, counts, strict=True)))
    tallies = sorted([*(tally for tally in lesson.tallies if tally is not old), new], key=lambda tally: tally.store)
    return replace(lesson, shown=shown, tallies=tuple(tallies))


def _retired_if_failing(
    lesson: Lesson, showings: Sequence[_Showing], endings: Sequence[tuple[str, RunEnding]]
) -> Lesson:
    if lesson.status == "retired":
        return lesson
    since = [one.verdict for one in showings if one.time > lesson.restored]
    misfired = since.count("misfired") if lesson.restored else lesson.shown.misfired
    worked = since.count("heeded") if lesson.restored else lesson.shown.worked
    if misfired >= SUBJECT_MISFIRES and misfired > worked:
        because = f"its advice failed in {misfired} of the {misfired + worked} runs that followed it"
        return replace(lesson, status="retired", because=because, approved_by="")
    harm = harm_of(lesson.ref, [one for time, one in endings if time > lesson.restored or lesson.ref not in one.dose])
    if harm and not harm.shared:
        return replace(lesson, status="retired", because=str(harm), approved_by="", suspicion="")
    return replace(lesson, suspicion=str(harm or ""))


def _name(ref: str) -> str:
    return digest(ref)[:NAME_LENGTH]


def _store_id(store: Store) -> str:
    """It lies with the traces, and so goes wherever they do."""
    file = store.runs / ".id"
    with store.lock("store:id"):
        if not file.exists():
            file.write_text(new_id(), encoding="utf-8")
        return file.read_text(encoding="utf-8").strip()
