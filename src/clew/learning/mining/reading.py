"""Reading one run: whose task it was, where it worked, and what it shows."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from clew.coach.pitfalls.course import Course, Outcome
from clew.coach.pitfalls.foresight import ANY_PROJECT
from clew.coach.remedies import attempts_in
from clew.learning.accounts import opening_of, task_digest
from clew.learning.mining.dictation import Dictation
from clew.learning.mining.procedures import procedures
from clew.learning.mining.prompting import unprompted
from clew.learning.mining.rewrites import rewrites
from clew.learning.mining.sayings import sayings
from clew.learning.record import Reading
from clew.ledger.voices import evidence_in, task_of
from clew.trace.history import digest
from clew.trace.refs import run_of
from clew.trace.store import Store
from clew.trace.trace import Trace
from clew.words import squeeze, terms

TOPICS = 12  # words of a task
TASK_READ = 600  # characters; a task says what it is about before it says how to work
_WORD = re.compile(r"\b[^\W\d_]{3,20}\b")


def read_run(store: Store, run: str, size: int) -> Reading:
    trace = _loaded(store, run)
    if trace.start is None or trace.start.aside:
        return Reading(run=run, size=size)
    steps = [step for step in trace.order if not step.forgotten and step.ref not in trace.abandoned]
    own = {step.ref for step in steps if run_of(step.ref) == run}  # a fork's first steps are read with its parent
    opening = opening_of(steps)
    course = Course()
    outcomes = [course.take(attempt) for attempt in attempts_in(steps)]
    head = _delegator(store, trace)
    dictation = Dictation(steps, trace.notes, is_delegated=head is not trace)
    dictated = tuple(dictation.dictated(outcomes))
    project, topics = _project(course, outcomes), _topics(task := task_of(opening))
    if project.lower() not in task.lower():  # a folder that no task names is someone's checkout, or a mere part
        project = ""
    prompt = squeeze(" ".join(evidence_in(step) for step in opening))
    found = [
        replace(one, project=project, from_tool=any(source.ref in dictated for source in one.sources))
        for one in unprompted(procedures(run, outcomes, prompt), trace, opening)
    ]
    found += [replace(one, project=project) for one in rewrites(run, outcomes, dictation)]
    if head is trace:  # a subagent's prompt was written by no user
        found += sayings(run, steps)
    findings = (replace(one, topics=topics) for one in found if one.sources[-1].ref in own)
    return Reading(
        run=run,
        size=size,
        time=trace.start.time,
        task=task_digest(head.order) or digest(head.lineage[-1]),
        lineage=tuple(trace.lineage),
        project=project,
        topics=topics,
        dictated=dictated,
        findings=tuple(findings),
    )


def _loaded(store: Store, run: str) -> Trace:
    with (trace := Trace(store, run)).reading():
        return trace


def _delegator(store: Store, trace: Trace) -> Trace:
    """The run that started this one as a subagent, or else itself."""
    parent = trace.id.rpartition(".")[0]
    return _delegator(store, _loaded(store, parent)) if parent and store.trace_file(parent).exists() else trace


def _topics(task: str) -> tuple[str, ...]:
    words = Counter(word for word in _WORD.findall(re.sub(r"</?\w+>", " ", task[:TASK_READ]).lower()) if terms(word))
    return tuple(word for word, _ in words.most_common(TOPICS))


def _project(course: Course, outcomes: Sequence[Outcome]) -> str:
    """As the coach has it; but `src` and its like name nothing, so the folder within is taken."""
    if course.project not in ANY_PROJECT:
        return course.project
    within = re.compile(rf"(?:^|/){course.project}/_?([\w-]+)/")
    named = Counter(found[1] for one in outcomes for path in one.shape.paths if (found := within.search(path)))
    return max(named, key=named.__getitem__, default="")
