"""Forgetting in lessons: they lose the run's support, and the words that they had from it alone."""

import re
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from clew.forgetting.loss import Loss
from clew.learning.bars import runs_needed
from clew.lessons.lesson import Lesson, read_lesson
from clew.library.draft import Draft
from clew.library.entry import LESSON, Entry
from clew.library.moving import redirect, relocate
from clew.library.paths import folder_of, numbered, slug
from clew.llm.calls import strings
from clew.trace.refs import run_of
from clew.trace.tombstones import FORGOTTEN
from clew.words import terms

_WORD = re.compile(r"\w+")


def drawing_on(entry: Entry, loss: Loss) -> Lesson | None:
    """The entry's lesson, if it was learnt from a run of which something goes."""
    lesson = lesson_of(entry) if loss.steps else None
    runs = {*lesson.runs, *(run_of(source.ref) for source in lesson.sources)} if lesson else set()
    return lesson if runs & set(map(run_of, loss.steps)) else None


def copies_of(entries: Iterable[Entry]) -> tuple[str, ...]:
    """They lie outside the store, where forgetting does not write."""
    return tuple(dict.fromkeys(copy for lesson in filter(None, map(lesson_of, entries)) for copy in lesson.copies))


def is_outdated_copy(copy: Entry, loss: Loss) -> bool:
    """Whether it is of a lesson that goes, or has a word that goes. A trial's copy names no runs to tell that by."""
    lesson = lesson_of(copy)
    words = terms(" ".join([lesson.told, lesson.reason, *lesson.topics, *lesson.projects])) if lesson else ()
    return any(entry.ref == copy.ref for entry in loss.entries) or not loss.lone_terms.isdisjoint(words)


def weakened(lesson: Lesson, loss: Loss) -> Lesson:
    """Without the run that goes, or one of whose cited steps does."""
    lost = {run_of(source.ref) for source in lesson.sources if loss.is_source(source.ref)}
    lost |= loss.whole_runs.intersection(lesson.runs)
    counted = lost if len(lesson.runs) < lesson.support else lost & set(lesson.runs)  # it names only the latest
    return replace(
        lesson,
        support=max(lesson.support - len(counted), 0),
        runs=tuple(run for run in lesson.runs if run not in lost),
        sources=tuple(source for source in lesson.sources if run_of(source.ref) not in lost),
    )


def rewrite(draft: Draft, entry: Entry, lesson: Lesson, loss: Loss) -> bool:
    """Whether there was anything to change. Advice with a gap in it is given to no run until a person has read it."""
    left = weakened(lesson, loss)
    left = replace(
        left,
        topics=tuple(topic for topic in left.topics if topic not in loss.lone_terms and _blanked(topic, loss) == topic),
        projects=tuple(project for project in left.projects if _blanked(project, loss) == project),
        **{name: _blanked(getattr(left, name), loss) for name in ("trigger", "advice", "reason", "subject", "because")},
    )
    if left.check and any(_blanked(text, loss) != text for text in strings(msgspec.to_builtins(left.check))):
        left = replace(left, check=None)
    if left.told != lesson.told and left.status != "retired":
        left = replace(left, status="proposed", because="some of its words were forgotten", approved_by="")
    if left.status == "active" and not left.approved_by and left.support < min(lesson.support, runs_needed(left)):
        left = replace(left, status="proposed", because="a run that bore it out was forgotten")
    title = _blanked(entry.title, loss)
    if left == lesson and title == entry.title:
        return False
    fields = {"title": title, "sources": msgspec.to_builtins(list(left.sources)) or None, LESSON: left.field}
    draft.edit(entry.ref, fields, None if left.body == lesson.body else left.body)
    if title != entry.title:  # its file is named for it
        ref = next(ref for ref in numbered(f"{folder_of(entry.ref)}/{slug(title)}.md") if not draft.place(ref))
        relocate(draft, entry, ref)
        redirect(draft, entry, ref)
    return True


def lesson_of(entry: Entry) -> Lesson | None:
    try:
        return read_lesson(entry) if entry.lesson is not None else None
    except ValueError:
        return None


def _blanked(text: str, loss: Loss) -> str:
    return _WORD.sub(lambda word: word[0] if loss.lone_terms.isdisjoint(terms(word[0])) else FORGOTTEN, text)
