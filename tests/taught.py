"""Lessons for a test's store, written as a person might."""

from clew.library.document import Document
from clew.library.entry import LESSON
from clew.library.lessons import Lesson


def teach(home, name, trigger, advice, *, kind="recovery", status="active", support=3, **facts):
    """Returns its ref."""
    lesson = Lesson(kind=kind, status=status, support=support, trigger=trigger, advice=advice, **facts)
    file = home / "library" / (ref := f"lessons/{kind}/{name}.md")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(Document().with_body(lesson.body).with_fields({LESSON: lesson.field}).encode())
    return ref
