"""Extracting one run's findings, with no language model."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from clew.coach.experience import ANY_PROJECT
from clew.coach.fixes import Course, SlipFinding
from clew.ledger.english import any_of
from clew.ledger.reading import attempts_in
from clew.ledger.rules import SHORT_MESSAGE, Firmness, as_rule, lasting
from clew.ledger.speakers import evidence_in, own_words, own_words_in, task_of
from clew.library.entry import Citation
from clew.library.lessons import LessonKind
from clew.store.history import digest
from clew.store.refs import run_of
from clew.store.step import Step
from clew.store.store import Store
from clew.store.trace import Trace
from clew.upkeep.lessons.findings import Finding, RunFindings, opening_of, task_digest
from clew.upkeep.lessons.procedures import Dictation, procedures, unprompted
from clew.upkeep.lessons.recoveries import rewrites
from clew.words import sentences, squeeze, terms

FEWEST_TERMS = 3  # of a correction that is not worded as a rule; with fewer, it leans on what came before
SUBJECT_WORDS = 10
QUESTION_READ = 400  # characters at the end of the agent's reply
_OBJECTS = re.compile(
    r"\s*(?:(?:no|nope|wrong|incorrect|not quite|actually|correction"
    r"|(?:that|this|you)(?:['’]s|['’]re| is| are| was) (?:wrong|incorrect|not (?:quite )?(?:right|correct|it)))"
    r"(?:\s*[,.:;!—–]+|\s-|(?= don['’]t| do not| never| use))\s*|不对[，。]?)+",
    re.IGNORECASE,
)
# Of the speaker's own case, or of something in view.
_OF_THE_MOMENT = any_of(r"I|me|my|let's|it|this|these|that(?='s| is| one)|thanks?|thank you")
_POINTS = re.compile(r"\bth(?:is|ese)\b(?! (?:repo|project|codebase|team|company|machine)|.*:)", re.IGNORECASE)
# A coding agent hands on what the user typed in declining a call as that call's result.
_DECLINED = re.compile(r"\AThe user doesn't want to proceed.{0,300}?the user said:\s*(.+)", re.DOTALL)
# An agent that serves many people must not tell one of them about another.
_PERSONAL = any_of(r"my (?:\w+ )?(?:name|number|e-?mail|address|code|id|account|card|birth\w*)|call me|I(?:'m| am)")
_WISHES = any_of("I'd|I would|I need")  # mostly for once
_INVITES = any_of("please (?:confirm|provide|let|tell|reply|specify)|let me know", "[?？]")
_PREDICATE = any_of(
    r"(?<=\S )(?:(?:should|must|will|always|never) )*"
    r"(?:go(?:es)?|belongs?|is|are|lives?|uses?|needs?|gets?|takes?|runs?|means?|should|must)"
)
_ORDERS = any_of(r"^(?:always|never|do|don't|use|run|put|send|keep|make|from|remember|when|if)")
_SPEAKERS = any_of(r"^(?:we|you|I)")
_SORT_OF = re.compile(r"^(?:(?:the|all|any|every|our) )?(?:\w+ (?:about|regarding|concerning) )?", re.IGNORECASE)


def sayings(run: str, steps: Sequence[Step]) -> Iterator[Finding]:
    reply = None
    for step in steps:
        reply = step.text if step.role == "assistant" else reply
        declined = _DECLINED.match(step.text) if step.role == "tool" else None  # any tool could print that
        if declined or own_words(step):
            for rule, kind, notable in (
                _rules(f"No. {declined[1]}", "") if declined else _rules(evidence_in(step), reply)
            ):
                yield Finding(
                    kind=kind,
                    subject=f"said {' '.join(rule.casefold().split()).rstrip('.!')}",
                    trigger=f"the task involves {about}" if (about := subject_of(rule)) else "",
                    advice=rule[0].upper() + rule[1:] if rule.split()[0].replace("'", "").isalpha() else rule,
                    reason="The user corrected the agent so." if kind == "correction" else "The user said so.",
                    run=run,
                    sources=(Citation(step.ref, rule),),
                    time=step.time,
                    notable=notable and not (declined and not _ORDERS.search(rule)),  # the rest is about that call
                    from_tool=bool(declined),
                )


def subject_of(rule: str) -> str:
    """What a statement is about: "lost cards", in "Messages about lost cards go to Ann". An order names none."""
    verb = None if _ORDERS.search(rule) or _SPEAKERS.search(rule) else _PREDICATE.search(rule)
    about = _SORT_OF.sub("", rule[: verb.start()]).strip(" ,") if verb else ""
    return about if terms(about) and len(about.split()) <= SUBJECT_WORDS else ""


def _rules(message: str, reply: str | None) -> Iterator[tuple[str, LessonKind, bool]]:
    """Each with its kind, and whether it is plainly meant to last. `reply` is what the agent said before it."""
    objection = _OBJECTS.match(message) if reply is not None else None
    said = message[objection.end() :] if objection else message
    answers = _INVITES.search((reply or "")[-QUESTION_READ:])  # so that a wish is for this case alone
    kind: LessonKind = "correction" if objection else "preference"
    firm = {sentence: firmness for sentence, firmness in lasting(said) if firmness >= Firmness.LIKELY}
    if objection and len(message) <= SHORT_MESSAGE:
        firm = dict.fromkeys(sentences(own_words_in(said))[:1], Firmness.REMARK) | firm
    for sentence, firmness in firm.items():
        rule = as_rule(sentence)
        if not rule or _PERSONAL.search(rule) or _POINTS.search(rule):
            continue
        if firmness is Firmness.SURE and not (answers and _OF_THE_MOMENT.search(rule)):
            yield rule, kind, not _WISHES.search(rule)
        elif len(terms(rule)) >= FEWEST_TERMS and not _OF_THE_MOMENT.search(rule) and (objection or not answers):
            yield rule, kind, bool(objection and (firmness or subject_of(rule)))


TOPICS = 12  # words of a task
TASK_READ = 600  # characters; a task says what it is about before it says how to work
_WORD = re.compile(r"\b[^\W\d_]{3,20}\b")


def read_run(store: Store, run: str, size: int) -> RunFindings:
    trace = _loaded(store, run)
    if trace.start is None or trace.start.aside:
        return RunFindings(run=run, size=size)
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
    return RunFindings(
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


def _project(course: Course, outcomes: Sequence[SlipFinding]) -> str:
    """As the coach has it; but `src` and its like name nothing, so the folder within is taken."""
    if course.project not in ANY_PROJECT:
        return course.project
    within = re.compile(rf"(?:^|/){course.project}/_?([\w-]+)/")
    named = Counter(found[1] for one in outcomes for path in one.action.paths if (found := within.search(path)))
    return max(named, key=named.__getitem__, default="")
