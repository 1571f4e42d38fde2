"""Extracting each run's findings, with no language model, and the cache that keeps them."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import msgspec
from msgspec.structs import replace

from clew.coach.experience import ANY_PROJECT
from clew.coach.fixes import Course, SlipFinding, settings_of
from clew.ledger.calls import Action
from clew.ledger.english import ORDERS, mentions, subject_of
from clew.ledger.reading import Reading, read_steps
from clew.ledger.rules import read_rule, teachings
from clew.ledger.shell import FILE_TOOLS
from clew.ledger.speakers import evidence_in, own_words, own_words_in, spoken_in, task_of
from clew.library.entry import Citation
from clew.store.history import digest, steps_digest
from clew.store.interfaces import Cache, Diagnosis
from clew.store.migrations import upgraded_findings
from clew.store.records import OWNER
from clew.store.refs import run_of, safe_name, session_of
from clew.store.store import Store
from clew.store.trace import Trace
from clew.store.views import Follower, Update
from clew.upkeep.lessons.findings import TOPICS, Finding, RunFindings, make_subject, opening_of, task_digest
from clew.upkeep.lessons.procedures import procedures, synopsis_of, unprompted
from clew.upkeep.lessons.recoveries import script_fixes
from clew.words import squeeze, terms

TASK_READ = 600  # characters; a task says what it is about before it says how to work
_WORD = re.compile(r"\b[^\W\d_]{3,20}\b")
logger = logging.getLogger("clew")


class FindingsCache:
    """The `View` of the owner's runs as `clew learn` has read them. Whoever changes it holds `Lock.LEARNING`."""

    name = Cache.FINDINGS

    def __init__(self, store: Store) -> None:
        self._store = store

    def read_new(self, *, again: bool = False) -> dict[str, RunFindings]:
        """Read the runs that are new or have grown, or every run, and return the findings of all, oldest first."""
        runs = [head.id for head in reversed(self._store.catalogue.heads([OWNER]))]
        Follower(self._store, self, exact=True).catch_up(only={*runs, *self.bookmarks()})
        held = {one.run: one for one in self.all()}
        for old in [one for one in held.values() if again and one.merged]:
            found = _extract(self._store, old.run, old.bookmark)
            held[old.run] = replace(found, guidelines=old.guidelines, distilled=old.distilled)
        return {run: held[run] for run in runs if run in held}

    def all(self) -> Iterator[RunFindings]:
        return filter(None, map(self._get, self._store.documents.keys(self.name)))

    def put(self, found: RunFindings) -> None:
        self._store.documents.put(self.name, _key(found.run), msgspec.json.encode(found))

    def drop(self, run: str) -> None:
        self._store.documents.put(self.name, _key(run), None)

    def bookmarks(self) -> Mapping[str, str]:
        return {one.run: one.bookmark for one in self.all()}

    def apply(self, updates: Iterable[Update]) -> None:
        for update in updates:
            if update.bookmark is None:
                self.drop(update.run)
                continue
            found, old = _extract(self._store, update.run, update.bookmark), self._get(_key(update.run))
            if old and old.steps == found.steps:  # it was only finished, or lost a note, so it teaches nothing new
                found = replace(found, guidelines=old.guidelines, distilled=old.distilled, merged=old.merged)
            elif old and not update.restarted:  # what a model found was paid for, so it stays while the run grows
                found = replace(found, guidelines=old.guidelines)
            self.put(found)

    def sync(self) -> None:
        """Do nothing, since runs are read only when a person asks for lessons."""

    def purge(self) -> None:
        Follower(self._store, self, exact=True).drop_lost()

    def check(self) -> Iterable[Diagnosis]:
        """Report nothing, since a corrupt document is dropped when it is met."""
        return ()

    def close(self) -> None:
        """Do nothing, since it holds nothing open."""

    def _get(self, key: str) -> RunFindings | None:
        try:
            data = self._store.documents.get(self.name, key)
            if data and (upgraded := upgraded_findings(self._store, data)):
                self._store.documents.put(self.name, key, data := upgraded)
            return None if data is None else msgspec.json.decode(data, type=RunFindings)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            logger.warning("%s is corrupt, so it is rebuilt: %s", self._store.documents.place(self.name, key), error)
            self._store.documents.put(self.name, key, None)
            return None


def _key(run: str) -> str:
    return f"{safe_name(run)}.json"


def _extract(store: Store, run: str, bookmark: str) -> RunFindings:
    trace = head = _loaded(store, run)
    read = steps_digest(step for step in trace.order if run_of(step.ref) == run)
    if trace.start is None or trace.start.aside:
        return RunFindings(run=run, bookmark=bookmark, steps=read)
    while (parent := session_of(head.id)) and store.runs.exists(parent):
        head = _loaded(store, parent)
    steps = [step for step in trace.order if not step.forgotten and step.ref not in trace.abandoned]
    readings, course, opening = list(read_steps(steps)), Course(), opening_of(steps)
    tries = [course.take(reading.attempt) for reading in readings if reading.attempt]
    dictation = _Dictation(readings, trace, is_subagent=head is not trace)
    dictated, prompt = tuple(dictation.dictated(tries)), squeeze(" ".join(map(evidence_in, opening)))
    found = [
        replace(one, from_tool=any(source.ref in dictated for source in one.sources))
        for one in unprompted(procedures(tries, prompt), trace, opening)
    ]
    found += script_fixes(tries, dictation.was_told)
    found += _sayings(readings) if head is trace else ()  # a subagent's prompt was written by no user
    task, project = task_of(opening).lower(), _project(course, tries)
    words = Counter(word for word in _WORD.findall(re.sub(r"</?\w+>", " ", task[:TASK_READ])) if terms(word))
    return RunFindings(
        run=run,
        bookmark=bookmark,
        steps=read,
        time=trace.start.time,
        task=task_digest(head.order) or digest(head.lineage[-1]),
        success=trace.finish.success if trace.finish and head is trace and not trace.start.parent else None,
        lineage=tuple(trace.lineage),
        project=project if project.lower() in task else "",  # one that no task names is a checkout, or a mere part
        topics=tuple(word for word, _ in words.most_common(TOPICS)),
        dictated=dictated,
        # A fork's first steps are read with its parent.
        findings=tuple(replace(one, run=run) for one in found if run_of(one.sources[-1].ref) == run),
    )


def _loaded(store: Store, run: str) -> Trace:
    with (trace := Trace(store, run)).reading():
        return trace


def _project(course: Course, tries: Sequence[SlipFinding]) -> str:
    """Return the folder that a run worked in. `src` and its like name nothing, so the folder within is taken."""
    if course.project not in ANY_PROJECT:
        return course.project
    within = re.compile(rf"(?:^|/){course.project}/_?([\w-]+)/")
    named = Counter(found[1] for one in tries for path in one.action.paths if (found := within.search(path)))
    return max(named, key=named.__getitem__, default="")


def _sayings(readings: Iterable[Reading]) -> Iterator[Finding]:
    """Yield the user's corrections and preferences."""
    reply = None
    for step, _, speaker, _, _, attempt in readings:
        reply = step.text if speaker == "agent" else reply
        # What the user typed in declining a call comes as that call's result, so any tool could print it.
        declined = attempt.objection if attempt else ""
        said = own_words_in(f"No. {declined.strip()}") if declined else own_words(step)
        for rule, is_correction, is_plain in teachings(said, "" if declined else reply) if said else ():
            about = subject_of(rule)
            is_order = read_rule(rule).bans or ORDERS.search(rule.casefold().removeprefix("always "))
            yield Finding(
                kind="correction" if is_correction else "preference",
                subject=make_subject("said", squeeze(rule.casefold()).rstrip(".!")),
                trigger=about and f"the task involves {about}",
                advice=rule[0].upper() + rule[1:] if rule.split()[0].replace("'", "").isalpha() else rule,
                reason="The user corrected the agent so." if is_correction else "The user said so.",
                sources=(Citation(step.ref, rule),),
                time=step.time,
                notable=is_plain and (not declined or bool(is_order)),  # any other remark is about that call
                from_tool=bool(declined),
            )


class _Dictation:
    """What a tool or a pasted text spelt out first in a run. That the agent obeyed does not make it the user's wish."""

    def __init__(self, readings: Sequence[Reading], trace: Trace, *, is_subagent: bool) -> None:
        self._places = {reading.step.ref: reading.position for reading in readings}
        # A subagent's prompt and Clew's own notes may both pass on what a tool said elsewhere.
        self._said = [
            [(is_foreign or (is_subagent and step.role == "user"), text) for is_foreign, text in spoken_in(step)]
            + ([(True, note.text)] if (note := trace.notes.get(step.ref)) and not note.shadow else [])
            for step, *_ in readings
        ]

    def was_told(self, phrase: str, tried: SlipFinding) -> bool:
        """Return whether the first to say these very words, before a call's result, was neither user nor agent."""
        earlier = chain.from_iterable(self._said[: self._places[tried.attempt.result.ref]])
        return next((is_foreign for is_foreign, text in earlier if mentions(text, phrase)), False)

    def dictated(self, tries: Iterable[SlipFinding]) -> Iterator[str]:
        is_told: dict[str, bool] = {}  # as it was at first, since a tool may echo what it is given
        for tried in tries:
            phrases = set(_phrases(tried.action))
            is_told |= {phrase: self.was_told(phrase, tried) for phrase in phrases - is_told.keys()}
            if any(is_told[phrase] for phrase in phrases):
                yield tried.attempt.ref


def _phrases(action: Action) -> Iterator[str]:
    """Yield what a lesson might repeat of a call. A bare name such as `pytest` turns up in any output by chance."""
    if not (action.commands or action.paths):
        yield action.main.program
    yield from settings_of(action.text).split()
    for one in () if action.looks else action.commands:
        is_plain = one.program in FILE_TOOLS
        if one.words or not is_plain:
            yield one.text
        if not is_plain and not (start := synopsis_of(one).start).isalnum():
            yield from (start, start.removeprefix("./"))
