"""Gathering the findings that teach the same, and choosing the words in which they are told."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from clew.learning.agreement import gist
from clew.learning.finding import Finding
from clew.learning.mining.procedures import THEN
from clew.learning.record import Reading

SEVERAL = 2  # tasks, from which a finding is worth a file
VOTERS = 20  # the first findings, that choose the wording; after those it stays, and so does a cached prefix
TOPICS = 12
TOPICAL = 0.3  # of a lesson's tasks, the share that must have a word, unless one alone has few
MOST_PROJECTS = 3
BY_CHANCE = 0.05  # findings that would so seldom keep to their projects by chance are peculiar to those
ELSEWHERE = 0.1  # of the findings, the share that may lie in other projects all the same
USUAL = 0.5  # of the commonest routine's tasks, in which a longer one must have been followed to take its place
SAID = ("correction", "preference")


@dataclass(frozen=True, eq=False)
class Case:
    """All the evidence for one lesson."""

    findings: Sequence[Finding]  # oldest first
    readings: Mapping[str, Reading]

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
        """The first in the commonest form. A correction outranks a wish in the same words."""
        voters = [one for one in self.findings if one.kind == "correction"] or self.findings[:VOTERS]
        forms = Counter(one.form or one.advice for one in voters)
        return max(voters, key=lambda one: forms[one.form or one.advice])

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
        named = [name for name, count in held.most_common(MOST_PROJECTS) if count > ELSEWHERE * held.total()]
        within = sum(held[name] for name in named)
        if not named or within < (1 - ELSEWHERE) * held.total():
            return ()
        chance = (sum(sizes[name] for name in named) / sizes.total()) ** (within - len(named))
        return tuple(sorted(named)) if chance < BY_CHANCE else ()


def gather(findings: Iterable[Finding], readings: Mapping[str, Reading]) -> list[Case]:
    """In the order in which they were first met. A side call bears nothing out."""
    groups: defaultdict[object, list[Finding]] = defaultdict(list)
    for one in sorted((one for one in findings if readings[one.run].task), key=lambda one: one.time):
        groups[gist(one.advice) if one.kind in SAID and not one.by_model else one.subject].append(one)
    subjects = {one.subject: key for key, group in groups.items() if isinstance(key, tuple) for one in group}
    for subject in subjects.keys() & groups.keys():  # a model found what the user had said
        groups[subjects[subject]] += groups.pop(subject)
    cases = [Case(group, readings) for group in groups.values()]
    routines: defaultdict[str, list[Case]] = defaultdict(list)
    for case in filter(_is_routine, cases):
        routines[case.typical.trigger].append(case)
    chosen = {_usual_way(ways) for ways in routines.values()}
    return [case for case in cases if case in chosen or not _is_routine(case)]


def _is_routine(case: Case) -> bool:
    return case.typical.kind == "procedure" and THEN in case.typical.subject and case.is_worth_filing


def _usual_way(ways: Sequence[Case]) -> Case:
    """One occasion gets one routine: the longest that holds for much of the commonest one's runs."""
    commonest = max(ways, key=lambda way: len(way.witnesses))
    usual = (way for way in ways if len(way.witnesses) >= USUAL * len(commonest.witnesses))
    return max(usual, key=lambda way: (way.typical.subject.count(THEN), len(way.witnesses)))
