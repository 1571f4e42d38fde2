"""Which lesson a sentence or a failure clearly calls for. This is stricter than fitting a task, since it interrupts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from clew.lessons.lesson import Lesson
from clew.lessons.stock import seen
from clew.recall.query import rarity
from clew.trace.users import Scope
from clew.words import names, terms

FLOOR = 0.7  # of the weight of a trigger's words, that the text must have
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
            if len(shares) < FEWEST_TERMS or sum(shares) < FLOOR or not seen([lesson], scope):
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
        return len(quoted & error) >= FLOOR * len(quoted)
    return lesson.kind != "procedure" and not error.isdisjoint(words - _FAILING)


def _has_met(lesson: Lesson, error: set[str]) -> bool:
    """Whether its evidence has most of an error's words, which tells apart two lessons with one trigger."""
    return 2 * len(error.intersection(terms(" ".join(source.quote for source in lesson.sources)))) > len(error)


def _keywords_of(lesson: Lesson) -> set[str]:
    return set(terms(lesson.situation or lesson.advice)) - _FRAMING
