"""Which lessons fit a text, by their words alone, so that the choice is the same on every machine."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from clew.lessons.lesson import Lesson
from clew.recall.query import rarity
from clew.words import terms

FLOOR = 0.25  # of the weight of a lesson's trigger and topics, or of the text if that is less, that the two share
TEXT_READ = 8000  # characters; a longer text shares a few words with anything


class Fit(NamedTuple):
    lesson: Lesson
    relevance: float  # from 0 to 1


def fitting(text: str, lessons: Sequence[Lesson], floor: float = FLOOR) -> list[Fit]:
    """The nearest first. A word counts for less, the more of the lessons have it."""
    keywords = [set(terms(" ".join([lesson.trigger or lesson.advice, *lesson.topics]))) for lesson in lessons]
    holders, said = Counter(term for words in keywords for term in words), set(terms(text[:TEXT_READ]))

    def weight(group: set[str]) -> float:
        return sum(rarity(holders[term] or 1, len(lessons) + 1) for term in sorted(group))

    whole = weight(said)
    fits = (
        Fit(lesson, weight(words & said) / min(weight(words), whole))
        for lesson, words in zip(lessons, keywords, strict=True)
        if words & said
    )
    return sorted((fit for fit in fits if fit.relevance >= floor), key=lambda fit: -fit.relevance)
