"""Writing a lesson into a draft of the library."""

import re

import msgspec

from clew.lessons.lesson import FOLDER, Lesson, read_lesson
from clew.library.document import Document
from clew.library.draft import Draft
from clew.library.entry import LESSON
from clew.library.operations import Author, Result
from clew.library.paths import numbered, slug
from clew.library.tree import Place
from clew.library.writing import TITLE_LENGTH, new_ref
from clew.times import utc_iso
from clew.trace.masking import mask, mask_json
from clew.trace.refs import new_id
from clew.words import clip, squeeze

LEARNER = Author("clew learn", is_model=True, private=True)
# How a trigger opens, and how its file's name does.
_FRAMES = {"you are about to ": "before you ", "you have ": "after you have ", "the task involves ": "", "you ": ""}
_FRAME = re.compile(f"^(?:{'|'.join(_FRAMES)})(?!would )")


def save(draft: Draft, lesson: Lesson) -> Result:
    """A new lesson starts private. Of one that is kept already, only what has changed is written."""
    fields = mask_json({"sources": msgspec.to_builtins(list(lesson.sources)) or None, LESSON: lesson.field})
    if not lesson.ref:
        return _add(draft, lesson, fields)
    old = read_lesson(draft.entry(lesson.ref))
    if old == lesson:
        return Result("update", lesson.ref, "unchanged")
    if old.body == lesson.body:
        draft.edit(lesson.ref, fields)
    else:
        draft.edit(
            lesson.ref, {"updated": utc_iso(draft.now), "updated_by": draft.author.name, **fields}, mask(lesson.body)
        )
    change = "; ".join([lesson.status, *warnings(lesson)]) if lesson.status != old.status else ""
    return Result("update", lesson.ref, "updated", change)


def warnings(lesson: Lesson) -> list[str]:
    """What follows for its promotions, now that it is not active."""
    check = "its check is off" if lesson.check and lesson.status != "active" else ""
    return [warning for warning in (check, left_behind(lesson)) if warning]


def left_behind(lesson: Lesson) -> str:
    """Empty, unless it is withdrawn and agents can still read it elsewhere."""
    if lesson.status == "active" or not lesson.copies:
        return ""
    return f"agents still read it in {', '.join(lesson.copies)}, until `clew promote {lesson.ref} --remove`"


def _add(draft: Draft, lesson: Lesson, fields: dict[str, object]) -> Result:
    title = clip(squeeze(mask(lesson.told)), TITLE_LENGTH)
    name = slug(_FRAME.sub(lambda frame: _FRAMES[frame[0]], mask(lesson.trigger)) or title)
    ref = next(ref for ref in numbered(new_ref(draft, f"{FOLDER}/{lesson.kind}/{name}.md")) if not draft.place(ref))
    made = {"title": title, "author": draft.author.name, "by_model": draft.author.is_model or None}
    made |= {"created": utc_iso(draft.now), "id": new_id()}
    draft.save(Place(ref, private=True), Document().with_body(mask(lesson.body)).with_fields(made | fields))
    return Result("add", ref, "added", lesson.status)
