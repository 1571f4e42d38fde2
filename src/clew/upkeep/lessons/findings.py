"""What each run was found to teach, and the cases that findings make when they teach the same."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from msgspec import Struct

from clew.ledger.speakers import task_of
from clew.ledger.supersession import gist
from clew.library.entry import Citation
from clew.library.lessons import LessonKind
from clew.store.history import digest
from clew.store.step import Step
from clew.store.store import Store
from clew.words import squeeze

SEVERAL = 2  # tasks, from which a finding is worth a file
VOTERS = 20  # the first findings, that choose the wording; after those it stays, and so does a cached prefix
TOPICS = 12  # words that mark a task, or a lesson's tasks
TOPICAL = 0.3  # of a lesson's tasks, the share that must have a word, unless one alone has few
MOST_PROJECTS = 8  # that a trigger names; what holds in more is taken to hold in all
BY_CHANCE = 0.05  # findings that would so seldom keep to their projects by chance are peculiar to those
ELSEWHERE = 0.1  # of the findings, the share that may lie in other projects all the same
USUAL = 0.5  # of the tasks, that a longer routine needs to take the commonest one's place, and a line to be the fix
RARE = 1 / 3  # of the tasks that had the occasion; a procedure that fewer followed is not how things are done
FIXERS = 3  # tasks that added one line to their scripts; two do by chance
SAID = ("correction", "preference")  # the kinds that are a user's own words
# A subject is stored with its lesson. Its first word says how that was found, and these join its parts.
_JOINTS = {"job": " to ", "routine": " > ", "script": " mended by ", "said": "\n", "guideline": "\n"}


def make_subject(origin: str, *parts: str) -> str:
    return f"{origin} {_JOINTS[origin].join(parts)}"


def read_subject(subject: str) -> tuple[str, list[str]]:
    """Return a subject's origin and parts, as `make_subject` was given them. That of a slip has neither."""
    origin, _, rest = subject.partition(" ")
    return (origin, rest.split(_JOINTS[origin])) if origin in _JOINTS else ("", [])


class Finding(Struct, frozen=True, omit_defaults=True, kw_only=True):
    kind: LessonKind
    subject: str  # equal for two that surely teach the same
    trigger: str  # the situation, as it reads after "When"; empty if it always holds
    advice: str  # a tool's words go on lines that start with ">"
    reason: str = ""
    run: str = ""
    sources: tuple[Citation, ...] = ()  # the steps that show it, each with a line
    time: str = ""  # of the first of those steps
    form: str = ""  # equal for two whose advice differs only in its examples; empty if it has none
    notable: bool = False  # it is worth a person's eye though no other run confirms it
    local: bool = False  # what it advises could not be run somewhere else
    by_model: bool = False
    from_tool: bool = False  # its substance came from a tool's output, so it never makes a lesson active


class RunFindings(Struct, frozen=True, omit_defaults=True, kw_only=True):
    run: str
    bookmark: str  # how far the run was read
    steps: str = ""  # a digest of its own steps up to there
    time: str = ""
    task: str = ""  # a digest, which forks, subagents and repeated trials share; empty for a side call
    success: bool | None = None  # None for a fork or a subagent too, since neither is a trial of its own
    lineage: tuple[str, ...] = ()  # the runs whose steps it drew on
    project: str = ""
    topics: tuple[str, ...] = ()  # words that mark its task
    dictated: tuple[str, ...] = ()  # refs of the calls that a tool spelt out first
    findings: tuple[Finding, ...] = ()
    guidelines: tuple[Finding, ...] = ()  # what a model found
    distilled: bool = False  # a model has read all of it
    merged: bool = False  # the library has had its findings


def own_steps(store: Store, run: str) -> list[Step]:
    """Return a run's steps, without those that a fork inherits, so that each counts once."""
    return [record for record in store.runs.read(run).records if isinstance(record, Step)]


def opening_of(steps: Iterable[Step]) -> list[Step]:
    return list(takewhile(lambda step: step.role != "assistant", steps))


def task_digest(steps: Iterable[Step]) -> str:
    """Return what is equal for two runs that open with the same words of the user's; empty if there are none."""
    task = squeeze(task_of(opening_of(step for step in steps if not step.forgotten))).casefold()
    return task and digest(task)


@dataclass(frozen=True, eq=False)
class LessonCase:
    """All the evidence for one lesson."""

    findings: Sequence[Finding]  # oldest first
    runs: Mapping[str, RunFindings]  # every run that was read

    @cached_property
    def witnesses(self) -> list[Finding]:
        """The first finding of each task, so that forks, subagents and repeated trials count once."""
        return list({self.runs[one.run].task: one for one in reversed(self.findings)}.values())

    @cached_property
    def decisions(self) -> int:
        """How often it was confirmed. A task counts as often as one of its runs confirmed it."""
        most: Counter[str] = Counter()
        for run, times in Counter(one.run for one in self.findings).items():
            most[self.runs[run].task] = max(most[self.runs[run].task], times)
        return most.total()

    @cached_property
    def typical(self) -> Finding:
        """The first finding in the commonest form. A correction outranks a wish, and anyone's words a tool's."""
        own = [one for one in self.findings if not one.from_tool] or self.findings
        voters = [one for one in own if one.kind == "correction"] or own[:VOTERS]
        forms = Counter(one.form or one.advice for one in voters)
        return max(voters, key=lambda one: forms[one.form or one.advice])

    @cached_property
    def held_in(self) -> Counter[str]:
        """Its tasks by project. What a user or a model said is not tied to where it was said."""
        placed = (one for one in self.witnesses if one.kind not in SAID and not one.by_model)
        return Counter(self.runs[one.run].project for one in placed)

    @property
    def is_worth_filing(self) -> bool:
        return len(self.witnesses) >= SEVERAL or any(one.notable or one.by_model for one in self.findings)

    def rests_on_tools(self, needed: int) -> bool:
        """Return whether it falls short of so many tasks, once those in which a tool gave its words are left out.

        If a tool gave them first, later runs may have had them from the coach, so they prove nothing.
        """
        own = {self.runs[one.run].task for one in self.findings if not one.from_tool}
        return self.findings[0].from_tool or len(own) < min(needed, len(self.witnesses))

    def topics(self, usual: Counter[str]) -> tuple[str, ...]:
        """Return the words that its tasks have more often than most. `usual` counts the runs that have each."""
        held = Counter(word for one in self.witnesses for word in self.runs[one.run].topics)
        own, others = len(self.witnesses), max(len(self.runs) - len({one.run for one in self.findings}), 1)
        least = 1 if self.typical.kind in SAID else max(TOPICAL * own, min(SEVERAL, own))
        marked = (word for word, n in held.most_common() if n >= least and n / own > 2 * (usual[word] - n) / others)
        return tuple(marked)[:TOPICS]

    def projects(self, sizes: Counter[str]) -> tuple[str, ...]:
        """Return the projects to which it is peculiar, if any. `sizes` counts the runs of each."""
        held = Counter({name: count for name, count in self.held_in.items() if name})
        least = min(SEVERAL, ELSEWHERE * held.total())
        named = [name for name, count in held.most_common(MOST_PROJECTS) if count >= least]
        within = sum(held[name] for name in named)
        if not named or within < (1 - ELSEWHERE) * held.total():
            return ()
        chance = (sum(sizes[name] for name in named) / sizes.total()) ** (within - len(named))
        return tuple(sorted(named)) if chance < BY_CHANCE or (self.typical.local and len(sizes) > len(named)) else ()


def cases_of(findings: Iterable[Finding], runs: Mapping[str, RunFindings]) -> list[LessonCase]:
    """Group findings into cases. Of those that compete for one occasion, only the usual one is kept."""
    ordered = sorted((one for one in findings if runs[one.run].task), key=lambda one: one.time)
    gists = {one.subject: gist(one.advice) for one in ordered if one.kind in SAID and not one.by_model}
    groups: defaultdict[object, list[Finding]] = defaultdict(list)
    for one in ordered:
        groups[gists.get(one.subject, one.subject)].append(one)
    cases = {LessonCase(group, runs): read_subject(group[0].subject) for group in groups.values()}
    filed = {case: subject for case, subject in cases.items() if case.is_worth_filing}
    jobs = {case: parts[0] for case, (origin, parts) in filed.items() if origin == "job"}
    fixes: defaultdict[str, list[LessonCase]] = defaultdict(list)
    routines: defaultdict[str, list[LessonCase]] = defaultdict(list)
    kept = set()
    for case, (origin, parts) in cases.items():
        if origin == "script":
            fixes[parts[0]].append(case)
        elif origin not in ("job", "routine") or case not in filed:
            kept.add(case)
        elif not _is_rare(case, parts[-1], jobs):
            routines[case.typical.trigger].append(case) if origin == "routine" else kept.add(case)
    kept.update(map(_usual_routine, routines.values()), *map(_usual_fix, fixes.values()))
    return [case for case in cases if case in kept]


def _is_rare(case: LessonCase, last_step: str, jobs: Mapping[LessonCase, str]) -> bool:
    """Return whether its projects mostly did that job another way, or came to its last step without the others."""
    projects = {case.runs[one.run].project for one in case.findings}
    rivals = (job for job, name in jobs.items() if job.typical.trigger == case.typical.trigger or name == last_step)
    return any(len(case.witnesses) < RARE * sum(job.held_in[name] for name in projects) for job in rivals)


def _usual_routine(ways: Sequence[LessonCase]) -> LessonCase:
    """Return the longest routine that holds for much of the commonest one's tasks."""
    most = max(len(way.witnesses) for way in ways)
    usual = (way for way in ways if len(way.witnesses) >= USUAL * most)
    return max(usual, key=lambda way: (len(read_subject(way.typical.subject)[1]), len(way.witnesses)))


def _usual_fix(lines: Sequence[LessonCase]) -> Iterator[LessonCase]:
    """Yield the line that most of the tasks which got past an error in their own script had added, if there is one."""
    best = max(lines, key=lambda line: len(line.witnesses))
    tasks = {line.runs[one.run].task for line in lines for one in line.witnesses}
    if len(best.witnesses) >= max(FIXERS, USUAL * len(tasks)):
        yield best
