"""Old names, until the window has moved."""

from collections.abc import Iterable

from clew.library.doses import serve
from clew.library.lesson_search import LessonCache
from clew.library.lessons import Lesson
from clew.store.users import Scope

__all__ = ["LessonCache", "seen", "serve"]


def seen(lessons: Iterable[Lesson], scope: Scope) -> list[Lesson]:
    return [lesson for lesson in lessons if lesson.is_seen_in(scope)]
