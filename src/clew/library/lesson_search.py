"""Finding the lessons that fit a task, a message or an error. It goes by words alone, so every machine agrees."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from clew.library.lessons import FOLDER, Lesson, best_first, lessons_in
from clew.store.users import Scope
from clew.words import names, rarity, terms

if TYPE_CHECKING:
    from clew.library.library import Library

LOOK_SECONDS = 1.0  # between two looks at the library, for those who ask at every step
WAIT_SECONDS = 2.0  # for another writer, while a run's first request waits
FLOOR = 0.25  # of the weight of a lesson's trigger and topics, or of the text if that is less, that the two share
TEXT_READ = 8000  # characters; a longer text shares a few words with anything
TRIGGER_FLOOR = 0.7  # of the weight of a trigger's words, that a text must have to interrupt a run
FEWEST_TERMS = 2  # in common; one word is met by chance
_FAILING = frozenset(terms("fails error"))  # which any error has
_FRAMING = frozenset(terms("user asks asked wants says need needs want about"))  # said of a message, and not in it
logger = logging.getLogger("clew")


class LessonCache:
    """A store's lessons, best first, parsed once for each state of the library."""

    def __init__(self, library: "Callable[[], Library | None]") -> None:
        self._library = library
        self._mark: object = None
        self._lessons: list[Lesson] = []
        self._triggers = Triggers(self._lessons)
        self._looked = -LOOK_SECONDS

    def all(self, wait: float | None = None) -> list[Lesson]:
        library = self._library()
        if library is None or not any((root / FOLDER).exists() for root in library.tree.roots.values()):
            self._mark, self._lessons = None, []
            return []
        listing = library.listing() if wait is None else library.listing(wait=wait)
        if (mark := listing.mark) != self._mark:
            self._mark, self._lessons = mark, sorted(lessons_in(listing), key=best_first)
        return self._lessons

    def active(self) -> list[Lesson]:
        return [lesson for lesson in self.all(WAIT_SECONDS) if lesson.status == "active"]

    def lately(self) -> list[Lesson]:
        """Return the lessons as they were a moment ago, for a request that cannot wait."""
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self._looked = time.monotonic()
            try:
                self.all(wait=0)
            except Exception as error:  # it reads whatever people have written, and a request must outlive any of it
                logger.warning("the lessons could not be read: %s", error)
        return self._lessons

    def triggers(self) -> "Triggers":
        """Return the triggers of the lessons as they were last read."""
        if self._triggers.lessons is not self._lessons:
            self._triggers = Triggers(self._lessons)
        return self._triggers


def fitting(text: str, lessons: Sequence[Lesson], floor: float = FLOOR) -> list[Lesson]:
    """Return the lessons that fit a text, the nearest first. A word counts for less, the more lessons have it."""
    keywords = [set(terms(" ".join([lesson.trigger or lesson.advice, *lesson.topics]))) for lesson in lessons]
    said, weight = set(terms(text[:TEXT_READ])), _weigher(keywords)
    whole = weight(said)
    fits = [weight(words & said) / min(weight(words), whole) if words & said else 0 for words in keywords]
    return [lessons[at] for at in sorted(range(len(fits)), key=lambda at: -fits[at]) if fits[at] >= floor]


class Triggers:
    """The active lessons by the words of their triggers, so that a look costs little however many there are."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self.lessons = lessons
        self._active = [lesson for lesson in lessons if lesson.status == "active"]
        self._keywords = [set(terms(lesson.situation or lesson.advice)) - _FRAMING for lesson in self._active]
        self._weight = _weigher(self._keywords)
        self._holders: dict[str, list[int]] = {}
        for at, words in enumerate(self._keywords):
            for term in words:
                self._holders.setdefault(term, []).append(at)

    def met_by(self, text: str, error: str, is_at_hand: Callable[[str], bool], scope: Scope) -> Lesson | None:
        """Return the lesson that a message, or a call with its error, clearly calls for."""
        blamed = set(terms(error))
        said, fits = blamed.union(terms(text)), []
        for at, shared in Counter(at for term in said for at in self._holders.get(term, ())).items():
            lesson, words = self._active[at], self._keywords[at]
            if shared < FEWEST_TERMS or (share := self._weight(words & said) / self._weight(words)) < TRIGGER_FLOOR:
                continue
            if not lesson.is_seen_in(scope) or (error and not _answers(lesson, words, blamed)):
                continue
            is_named = all(name in text or name in error for name in names(lesson.trigger))
            if is_named and (not lesson.projects or any(map(is_at_hand, lesson.projects))):
                # Of two lessons with one trigger, the one whose evidence has most of the error's words comes first.
                met = blamed.intersection(terms(" ".join(source.quote for source in lesson.sources)))
                fits.append((round(share, 6), 2 * len(met) > len(blamed), bool(lesson.projects), -at))
        return self._active[-max(fits)[-1]] if fits else None


def _weigher(keywords: Sequence[set[str]]) -> Callable[[Iterable[str]], float]:
    holders = Counter(term for words in keywords for term in words)
    return lambda group: sum(rarity(holders[term] or 1, len(keywords) + 1) for term in sorted(group))


def _answers(lesson: Lesson, words: set[str], error: set[str]) -> bool:
    """Return whether a lesson is for an error: it quotes that one, or quotes none and names something in it."""
    if quoted := set(terms(lesson.advice.partition("\n>")[2])):
        return len(quoted & error) >= TRIGGER_FLOOR * len(quoted)
    return lesson.kind != "procedure" and not error.isdisjoint(words - _FAILING)
