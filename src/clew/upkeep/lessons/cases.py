"""Grouping the findings that teach the same, and choosing the words in which they are told."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeVar

from clew.ledger.supersession import gist
from clew.upkeep.lessons.findings import Finding, RunFindings
from clew.upkeep.lessons.procedures import FOR, THEN
from clew.upkeep.lessons.recoveries import MENDED
from clew.words import terms

COMPARED = 12  # pieces of advice that one is compared with closely; with all, a round would be quadratic
T = TypeVar("T")


def nearest(advice: str, others: Iterable[T], words: Callable[[T], str]) -> list[T]:
    """The few that it could contradict, in their order: those that share most terms with it, and then the latest."""
    own = _terms(advice)
    ranked = ((len(own & _terms(words(other))), place, other) for place, other in enumerate(others))
    return [other for _, _, other in sorted(heapq.nlargest(COMPARED, ranked), key=lambda item: item[1])]


@lru_cache(maxsize=8192)
def _terms(advice: str) -> frozenset[str]:
    return frozenset(terms(advice))


SEVERAL = 2  # tasks, from which a finding is worth a file
VOTERS = 20  # the first findings, that choose the wording; after those it stays, and so does a cached prefix
TOPICS = 12
TOPICAL = 0.3  # of a lesson's tasks, the share that must have a word, unless one alone has few
MOST_PROJECTS = 8  # that a trigger names; what holds in more is taken to hold in all
BY_CHANCE = 0.05  # findings that would so seldom keep to their projects by chance are peculiar to those
ELSEWHERE = 0.1  # of the findings, the share that may lie in other projects all the same
USUAL = 0.5  # of the tasks, that a longer routine needs to take the commonest one's place, and a line to be the mend
RARE = 1 / 3  # of the tasks that had the occasion; a procedure that fewer followed is not how things are done
MENDERS = 3  # tasks that added one line to their scripts; two do by chance
SAID = ("correction", "preference")


@dataclass(frozen=True, eq=False)
class LessonCase:
    """All the evidence for one lesson."""

    findings: Sequence[Finding]  # oldest first
    readings: Mapping[str, RunFindings]

    @cached_property
    def witnesses(self) -> list[Finding]:
        """The first of each task, so that forks, subagents and repeated trials count once."""
        return list({self.readings[one.run].task: one for one in reversed(self.findings)}.values())

    @cached_property
    def decisions(self) -> int:
        """A task counts as often as one of its runs bore the lesson out."""
        most: Counter[str] = Counter()
        for run, times in Counter(one.run for one in self.findings).items():
            task = self.readings[run].task
            most[task] = max(most[task], times)
        return most.total()

    @cached_property
    def typical(self) -> Finding:
        """The first in the commonest form. A correction outranks a wish, and anyone's words a tool's."""
        own = [one for one in self.findings if not one.from_tool] or self.findings
        voters = [one for one in own if one.kind == "correction"] or own[:VOTERS]
        forms = Counter(one.form or one.advice for one in voters)
        return max(voters, key=lambda one: forms[one.form or one.advice])

    def rests_on_tools(self, needed: int) -> bool:
        """Whether it falls short of so many tasks, once those in which a tool gave its words are left out.

        If a tool gave them first, later runs may have had them from the coach, so they prove nothing.
        """
        own = {self.readings[one.run].task for one in self.findings if not one.from_tool}
        return self.findings[0].from_tool or len(own) < min(needed, len(self.witnesses))

    @property
    def is_worth_filing(self) -> bool:
        return len(self.witnesses) >= SEVERAL or any(one.notable or one.by_model for one in self.findings)

    def topics(self, usual: Counter[str]) -> tuple[str, ...]:
        """The words that its tasks have more often than most. `usual` counts the runs that have each."""
        held = Counter(word for one in self.witnesses for word in self.readings[one.run].topics)
        own, others = len(self.witnesses), max(len(self.readings) - len({one.run for one in self.findings}), 1)
        least = 1 if self.typical.kind in SAID else max(TOPICAL * own, min(SEVERAL, own))
        marked = (word for word, n in held.most_common() if n >= least and n / own > 2 * (usual[word] - n) / others)
        return tuple(marked)[:TOPICS]

    def projects(self, sizes: Counter[str]) -> tuple[str, ...]:
        """Those to which it is peculiar, if any. `sizes` counts the runs of each."""
        held = Counter(one.project for one in self.witnesses if one.project)
        least = min(SEVERAL, ELSEWHERE * held.total())
        named = [name for name, count in held.most_common(MOST_PROJECTS) if count >= least]
        within = sum(held[name] for name in named)
        if not named or within < (1 - ELSEWHERE) * held.total():
            return ()
        chance = (sum(sizes[name] for name in named) / sizes.total()) ** (within - len(named))
        return tuple(sorted(named)) if chance < BY_CHANCE or (self.typical.local and len(sizes) > len(named)) else ()


def gather(findings: Iterable[Finding], readings: Mapping[str, RunFindings]) -> list[LessonCase]:
    """A side call bears nothing out."""
    groups: defaultdict[object, list[Finding]] = defaultdict(list)
    for one in sorted((one for one in findings if readings[one.run].task), key=lambda one: one.time):
        groups[gist(one.advice) if one.kind in SAID and not one.by_model else one.subject].append(one)
    subjects = {one.subject: key for key, group in groups.items() if isinstance(key, tuple) for one in group}
    for subject in subjects.keys() & groups.keys():  # a model found what the user had said
        groups[subjects[subject]] += groups.pop(subject)
    cases = [LessonCase(group, readings) for group in groups.values()]
    jobs = [case for case in cases if case.typical.subject.startswith("job ") and case.is_worth_filing]
    cases = [case for case in cases if not (MENDED in case.typical.subject or _is_rare(case, jobs))] + _mends(cases)
    routines: defaultdict[str, list[LessonCase]] = defaultdict(list)
    for case in filter(_is_routine, cases):
        routines[case.typical.trigger].append(case)
    chosen = {_usual_way(ways) for ways in routines.values()}
    return [case for case in cases if case in chosen or not _is_routine(case)]


def _mends(cases: Sequence[LessonCase]) -> list[LessonCase]:
    """For each error in the runs' own scripts, the line that most of those who got past it had added."""
    errors: defaultdict[str, list[LessonCase]] = defaultdict(list)
    for case in (case for case in cases if MENDED in case.typical.subject):
        errors[case.typical.subject.partition(MENDED)[0]].append(case)
    chosen = []
    for lines in errors.values():
        best = max(lines, key=lambda line: len(line.witnesses))
        tasks = {line.readings[one.run].task for line in lines for one in line.witnesses}
        if len(best.witnesses) >= max(MENDERS, USUAL * len(tasks)):
            chosen.append(best)
    return chosen


def _is_rare(case: LessonCase, jobs: Sequence[LessonCase]) -> bool:
    """Whether its projects mostly did that job another way, or came to that last step without the others."""
    typical = case.typical
    if typical.kind != "procedure" or not case.is_worth_filing:
        return False
    projects, ending = {one.project for one in case.findings}, f"job {typical.subject.rpartition(THEN)[2]}{FOR}"
    rivals = (job for job in jobs if job.typical.trigger == typical.trigger or job.typical.subject.startswith(ending))
    return any(len(case.witnesses) < RARE * sum(one.project in projects for one in job.witnesses) for job in rivals)


def _is_routine(case: LessonCase) -> bool:
    return case.typical.kind == "procedure" and THEN in case.typical.subject and case.is_worth_filing


def _usual_way(ways: Sequence[LessonCase]) -> LessonCase:
    """One occasion gets one routine: the longest that holds for much of the commonest one's runs."""
    commonest = max(ways, key=lambda way: len(way.witnesses))
    usual = (way for way in ways if len(way.witnesses) >= USUAL * len(commonest.witnesses))
    return max(usual, key=lambda way: (way.typical.subject.count(THEN), len(way.witnesses)))
