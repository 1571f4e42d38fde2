"""Hold each line of a story to the steps that it cites. What they do not support is left out."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

from clew.ledger.grounding import support
from clew.store.records import TOPICS, StoryLine
from clew.store.secrets.masking import mask
from clew.words import clip, encodable, sentences, squeeze
from clew.writer.material import StepText

LINES_READ, LINE_LENGTH, CITES = 120, 700, 4  # a ledger has room for no more
LEAST_SHARE = 0.3  # of a line's terms that its steps must hold; a briefing is largely in its writer's own words
LEAST_SHARE_UNDONE = 0.15  # for what is open or next, which no step has words for yet
CANDIDATES = 12  # the latest steps that hold a value, which are tried as a missing citation
CONTEXT = 3  # terms that such a step must share with the sentence, since a figure alone is found anywhere
_JOINS = re.compile(r"[-/:,]")


def checked(lines: Iterable[StoryLine], steps: Sequence[StepText]) -> Iterator[StoryLine]:
    """Yield the lines, masked, without the sentences that name a value which their steps lack."""
    evidence = _Evidence(steps)
    for line in islice(lines, LINES_READ):
        cites = [ref for ref in dict.fromkeys(line.cites) if ref in evidence.texts][:CITES]
        if not cites or line.topic not in TOPICS:
            continue
        kept = []
        for sentence in sentences(clip(squeeze(mask(encodable(line.text))), LINE_LENGTH)):
            if (more := evidence.further_cites(sentence, cites)) is not None:
                kept.append(sentence)
                cites += more
            elif not kept:  # what follows would have lost its subject
                break
        least = LEAST_SHARE_UNDONE if line.topic in ("open", "next") else LEAST_SHARE
        if kept and support(text := " ".join(kept), evidence.of(cites)).share >= least:
            yield StoryLine(line.topic, text, tuple(cites))


class _Evidence:
    def __init__(self, steps: Sequence[StepText]) -> None:
        self.texts: dict[str, str] = {}  # by ref
        self._partners: defaultdict[str, set[str]] = defaultdict(set)  # a call and its result are read together
        for step in steps:
            self.texts[step.ref] = f"{self.texts.get(step.ref, '')}\n{step.text}"
        for before, step in pairwise(steps):
            if step.speaker == "tool" and before.speaker != "user":
                self._partners[step.ref].add(before.ref)
                self._partners[before.ref].add(step.ref)
        self._folded = {ref: text.casefold() for ref, text in reversed(self.texts.items())}

    def of(self, cites: Sequence[str]) -> str:
        return "\n".join(self.texts[ref] for ref in sorted(set(cites).union(*(self._partners[ref] for ref in cites))))

    def further_cites(self, sentence: str, cites: Sequence[str]) -> list[str] | None:
        """Return the steps that a sentence rests on and does not cite; None if no step has one of its values."""
        more: list[str] = []
        for value in support(sentence, self.of(cites)).invented:
            if _has(self.of([*cites, *more]), value):
                continue
            parts = _JOINS.split(value.replace(" ", ","))
            holders = (ref for ref, text in self._folded.items() if all(part in text for part in parts))
            tried = (ref for ref in islice(holders, CANDIDATES) if _has(self.texts[ref], value))
            shared = {ref: len(support(sentence, self.texts[ref]).held) for ref in tried}
            if max(shared.values(), default=0) < CONTEXT:
                return None
            more.append(max(shared, key=shared.__getitem__))
        return more if len(cites) + len(more) <= 2 * CITES else None


def _has(source: str, value: str) -> bool:
    """Return whether a source has a value, or each part of one that the writer joined, as in `app.py:12`."""
    forms = [value], filter(None, _JOINS.split(value))
    return any(not support(" ".join(f"`{part}`" for part in parts), source).invented for parts in forms)
