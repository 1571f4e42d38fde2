"""Which lessons a text clearly calls for. This is stricter than fitting a task, since it interrupts."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from clew.lessons.lesson import Lesson
from clew.recall.query import rarity
from clew.words import terms

FLOOR = 0.7  # of the weight of a trigger's words, that the text must have
FEWEST_TERMS = 2  # in common; one word is met by chance
TEXT_READ = 2000  # characters; a longer text has the words of many triggers, far apart
_FRAMING = frozenset(terms("user asks asked wants says need needs want about"))  # said of a message, and not in it


class Triggers:
    """Those of the active lessons, by word, so that a look costs little however many there are."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self.of = lessons
        self._active = [lesson for lesson in lessons if lesson.status == "active"]
        cues = [sorted(set(terms(lesson.trigger or lesson.advice)) - _FRAMING) for lesson in self._active]
        holders = Counter(term for cue in cues for term in cue)
        self._shares: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for at, cue in enumerate(cues):
            weights = [rarity(holders[term], len(cues) + 1) for term in cue]
            for term, weight in zip(cue, weights, strict=True):
                self._shares[term].append((at, weight / sum(weights)))

    def met_by(self, text: str) -> list[Lesson]:
        """The nearest first, and of equals the best."""
        met: defaultdict[int, list[float]] = defaultdict(list)
        for term in sorted(set(terms(text[:TEXT_READ]))):
            for at, share in self._shares.get(term, ()):
                met[at].append(share)
        fits = sorted((-round(sum(shares), 6), at) for at, shares in met.items() if len(shares) >= FEWEST_TERMS)
        return [self._active[at] for fit, at in fits if -fit >= FLOOR]
