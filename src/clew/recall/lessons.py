"""Choosing lessons: those that a dose holds, and the one that a message or an error calls for."""

import logging
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from clew.ledger.speakers import LESSONS, block
from clew.library.doses import Dose
from clew.library.lessons import Lesson
from clew.recall.shelf import Shelf
from clew.store.store import Store
from clew.store.users import Scope
from clew.words import names, rarity, terms

if TYPE_CHECKING:
    from clew.library.listing import Listing, Mark


LOOK_SECONDS = 1.0  # between two looks at the library, for those who ask at every step
WAIT_SECONDS = 2.0
logger = logging.getLogger("clew")


class LessonCache:
    def __init__(self, store: Store, shelf: Shelf) -> None:
        self._shelf = shelf
        self._folders = str(store.home / "library" / "lessons"), str(store.private / "local" / "lessons")
        self._mark: Mark | None = None
        self._lessons: list[Lesson] = []
        self._triggers: Triggers | None = None
        self._looked = -LOOK_SECONDS

    def all(self) -> "list[Lesson]":
        """Best first. It is the same list until the library changes."""
        return self._shelf.library.read(self._current) if self._exists() else []

    def active(self) -> "list[Lesson]":
        """A run's first request waits for these, so another writer is not waited for long."""
        lessons = self._shelf.library.read(self._current, wait=WAIT_SECONDS) if self._exists() else []
        return [lesson for lesson in lessons if lesson.status == "active"]

    def lately(self) -> "list[Lesson]":
        """`all` as it was a moment ago, for a request that cannot wait."""
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self._looked = time.monotonic()
            try:
                if self._exists():
                    return self._shelf.library.read(self._current, wait=0)
                self._mark, self._lessons = None, []
            except Exception as error:  # it reads whatever people have written, and a request must outlive any of it
                logger.warning("the lessons could not be read: %s", error)
        return self._lessons

    def triggers(self) -> "Triggers":
        """Those of the lessons as they were last read."""

        if self._triggers is None or self._triggers.of is not self._lessons:
            self._triggers = Triggers(self._lessons)
        return self._triggers

    def _exists(self) -> bool:
        return any(map(os.path.exists, self._folders))

    def _current(self, listing: "Listing") -> "list[Lesson]":
        from clew.library.lessons import best_first

        if (mark := listing.mark) != self._mark:
            self._mark, self._lessons = mark, sorted(lessons_in(listing), key=best_first)
        return self._lessons


def seen(lessons: "Iterable[Lesson]", scope: Scope) -> "list[Lesson]":
    """Return those that a caller may be told. A lesson is the owner's until it is shared."""
    return [lesson for lesson in lessons if scope.sees_entry(lesson.ref, private=lesson.private)]


def lessons_in(listing: "Listing") -> "Iterator[Lesson]":
    from clew.library.lessons import FOLDER, read_lesson

    for entry in listing.under(FOLDER):
        if entry.lesson is not None:
            try:
                yield read_lesson(entry)
            except ValueError as error:
                logger.warning("the lesson %s is passed over, as %s", entry.ref, error)


FLOOR = 0.25  # of the weight of a lesson's trigger and topics, or of the text if that is less, that the two share
TEXT_READ = 8000  # characters; a longer text shares a few words with anything


class LessonFit(NamedTuple):
    lesson: Lesson
    relevance: float  # from 0 to 1


def fitting(text: str, lessons: Sequence[Lesson], floor: float = FLOOR) -> list[LessonFit]:
    """The nearest first. A word counts for less, the more of the lessons have it."""
    keywords = [set(terms(" ".join([lesson.trigger or lesson.advice, *lesson.topics]))) for lesson in lessons]
    holders, said = Counter(term for words in keywords for term in words), set(terms(text[:TEXT_READ]))

    def weight(group: set[str]) -> float:
        return sum(rarity(holders[term] or 1, len(lessons) + 1) for term in sorted(group))

    whole = weight(said)
    fits = (
        LessonFit(lesson, weight(words & said) / min(weight(words), whole))
        for lesson, words in zip(lessons, keywords, strict=True)
        if words & said
    )
    return sorted((fit for fit in fits if fit.relevance >= floor), key=lambda fit: -fit.relevance)


CURATED_LIMIT = 500  # tokens, which is under 5% of an average request in recorded coding runs
CORE_SHARE = 0.6  # of a curated dose, so that what fits the task always has room
CORE_SUPPORT = 3  # runs
FITTED = 5  # lessons that are chosen for the task, at most
Count = Callable[[str], float]


class Serving(NamedTuple):
    text: str = ""
    lessons: Sequence[Lesson] = ()


def serve(dose: Dose, lessons: Sequence[Lesson], task: str, limit: float, count: Count) -> Serving:
    """At most `limit` tokens of these lessons, which come best first."""
    if dose == "full":
        chosen = _taken([], lessons, limit - count(_left_out(len(lessons))), count)
        # By ref, since support changes from day to day and would change the prefix with it.
        return _served(sorted(chosen, key=lambda lesson: lesson.ref), len(lessons) - len(chosen))
    if dose == "curated":
        lessons = _not_of_other_projects(lessons, task)
        limit, fits = min(limit, CURATED_LIMIT), [fit.lesson for fit in fitting(task, lessons)]
        core = _taken([], (lesson for lesson in lessons if lesson.support >= CORE_SUPPORT), CORE_SHARE * limit, count)
        return _served(_taken(core, [lesson for lesson in fits if lesson not in core][:FITTED], limit, count))
    return Serving()


def _not_of_other_projects(lessons: Sequence[Lesson], task: str) -> Sequence[Lesson]:
    """All, if the task names no project. If it does, that project's lesson for a situation displaces a general one."""
    words = set(re.findall(r"[\w-]+", task[:TEXT_READ].lower()))
    named = {project for lesson in lessons for project in lesson.projects if project.lower() in words}
    own = [lesson for lesson in lessons if named.intersection(lesson.projects)]
    covered = {lesson.situation for lesson in own} - {""}
    return [one for one in lessons if not own or one in own or not (one.projects or one.trigger in covered)]


def _taken(chosen: list[Lesson], offered: Iterable[Lesson], limit: float, count: Count) -> list[Lesson]:
    chosen, spent = list(chosen), count(_text(chosen, 0))
    for lesson in offered:
        if spent + (cost := count(f"\n{_item(lesson)}")) <= limit:
            chosen.append(lesson)
            spent += cost
    return chosen


def _served(lessons: list[Lesson], left_out: int = 0) -> Serving:
    return Serving(_text(lessons, left_out), lessons) if lessons else Serving()


def _text(lessons: list[Lesson], left_out: int) -> str:
    return block("note", "\n".join([LESSONS, *map(_item, lessons)]) + (_left_out(left_out) if left_out else ""))


def _item(lesson: Lesson) -> str:
    return "- " + lesson.told.replace("\n", "\n  ")


def _left_out(count: int) -> str:
    return f"\nThere was no room for {count} more."


TRIGGER_FLOOR = 0.7  # of the weight of a trigger's words, that the text must have
FEWEST_TERMS = 2  # in common; one word is met by chance
_FAILING = frozenset(terms("fails error"))  # which any error has
_FRAMING = frozenset(terms("user asks asked wants says need needs want about"))  # said of a message, and not in it


class Triggers:
    """Those of the active lessons, by word, so that a look costs little however many there are."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self.of = lessons
        self._active = [lesson for lesson in lessons if lesson.status == "active"]
        self._keywords = [_keywords_of(lesson) for lesson in self._active]
        holders = Counter(term for words in self._keywords for term in words)
        self._shares: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for at, words in enumerate(self._keywords):
            weights = {term: rarity(holders[term], len(self._keywords) + 1) for term in sorted(words)}
            for term, weight in weights.items():
                self._shares[term].append((at, weight / sum(weights.values())))

    def met_by(self, text: str, error: str, is_at_hand: Callable[[str], bool], scope: Scope) -> Lesson | None:
        """`error` is empty for a message. A lesson of certain projects needs one of them at hand."""
        blamed = set(terms(error))
        met: defaultdict[int, list[float]] = defaultdict(list)
        for term in sorted(blamed.union(terms(text))):
            for at, share in self._shares.get(term, ()):
                met[at].append(share)
        fits = []
        for at, shares in met.items():
            lesson = self._active[at]
            if len(shares) < FEWEST_TERMS or sum(shares) < TRIGGER_FLOOR or not seen([lesson], scope):
                continue
            if error and not _answers(lesson, self._keywords[at], blamed):
                continue
            is_named = all(name in text or name in error for name in names(lesson.trigger))
            if is_named and (not lesson.projects or any(map(is_at_hand, lesson.projects))):
                fits.append((round(sum(shares), 6), _has_met(lesson, blamed), bool(lesson.projects), -at))
        return self._active[-max(fits)[-1]] if fits else None


def _answers(lesson: Lesson, words: set[str], error: set[str]) -> bool:
    """Advice that quotes an error is for that one. Otherwise the trigger must name something in it."""
    if quoted := set(terms(lesson.advice.partition("\n>")[2])):
        return len(quoted & error) >= TRIGGER_FLOOR * len(quoted)
    return lesson.kind != "procedure" and not error.isdisjoint(words - _FAILING)


def _has_met(lesson: Lesson, error: set[str]) -> bool:
    """Whether its evidence has most of an error's words, which tells apart two lessons with one trigger."""
    return 2 * len(error.intersection(terms(" ".join(source.quote for source in lesson.sources)))) > len(error)


def _keywords_of(lesson: Lesson) -> set[str]:
    return set(terms(lesson.situation or lesson.advice)) - _FRAMING
