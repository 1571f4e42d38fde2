"""Bringing back what a question asks about: from this run's cut steps, and from earlier runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import islice

from clew.ledger.episode import Cited
from clew.recall.earlier import Earlier
from clew.recall.passages import Passage, Scored
from clew.recall.ranking import Matches, rank
from clew.times import local
from clew.trace.trace import Trace
from clew.window.layout import Layout
from clew.window.leads import leads
from clew.window.past import Past
from clew.window.questions import Question
from clew.window.quoting import Quotation, quotation, recounted
from clew.window.revising import Revised
from clew.words import squeeze

# A question is about something that was cut if a passage holds this share of it, or the ranker is this sure.
COVERAGE = {True: 0.34, False: 0.55}  # by whether it is direct
SURE = 0.2
NEAR_BEST = {True: 0.01, False: 0.3}  # of the best passage's chance, that the others must reach
MOST = {True: 16, False: 3}


@dataclass(frozen=True)
class Recaller:
    trace: Trace
    past: Past
    earlier: Earlier
    by_meaning_alone: bool

    def from_run(self, question: Question, before: int) -> Iterator[list[Quotation]]:
        """The steps before a position that answer it, best first, each after the statements that replaced it."""
        index = self.past.index
        query = index.read(question.text, before)
        meaning, is_embedded = self._meaning(question.text, before)
        if self.by_meaning_alone and meaning:
            passages, scores = [passage for passage, _ in meaning], dict(meaning)
        else:
            matches = Matches(index.search(query, before), meaning, index.first_passages, is_embedded)
            ranked = [item for item in rank(query, matches) if self.past.positions[item.passage.ref] < before]
            scores = {item.passage: item.chance for item in ranked}
            covered = any(query.coverage(item.passage.text) >= COVERAGE[question.direct] for item in ranked[:5])
            if not covered and not (question.direct and ranked and ranked[0].chance >= SURE):
                return
            passages = [item.passage for item in ranked if item.chance >= NEAR_BEST[question.direct] * ranked[0].chance]
            if question.direct:
                passages = list(islice(leads(query, passages, matches, index, before), MOST[True]))
        passages = passages[: MOST[question.direct]]
        revised = Revised(passages, question, self.past)
        for passage in passages:
            quoted = self._quoted(passage, revised.revision(passage.ref, passage.text))
            newer = (one.because("it revises a recalled statement") for one in revised.beside(passage))
            yield [*newer, quoted.because("it was cut, and bears on the latest question", scores.get(passage))]

    def nearest(self, text: str, before: int) -> Scored:
        """The passages before a position that have vectors, nearest in meaning first. Words stand in for `rag`."""
        found, index = self._meaning(text, before)[0], self.past.index
        return index.search(index.read(text, before), before) if self.by_meaning_alone and not found else found

    def oldest_in(self, layout: Layout) -> int:
        """The position of the oldest of the recent steps."""
        recent = layout.steps[layout.first :]
        return min(self.past.positions[step.ref] for step in recent) if recent else self.past.length

    def from_archive(self, question: Question) -> Iterator[list[Quotation]]:
        for passage in self.earlier.answers(question.subject, self.trace.lineage) if question.factual else ():
            yield [self._quoted(passage, ", in another run").because("another run states nearly all that is asked")]

    def brief(self, task: str) -> Iterator[tuple[str, str]]:
        """The refs and lines of a brief from the earlier runs that are strongly related, the most telling first."""
        for episode, passage in self.earlier.related(task, self.trace.lineage):
            lines = episode.lines() if episode.result else []
            if lines and passage and all(line.ref != passage.ref for _, line in lines):
                lines.insert(1, ("Said", Cited(passage.ref, squeeze(passage.text))))
            yield from recounted(episode, lines)

    def _meaning(self, text: str, before: int) -> tuple[Scored, Callable[[Passage], bool]]:
        matches = self.earlier.by_meaning(text, self.trace.lineage, needed=self.by_meaning_alone)
        if matches is None:
            return [], bool
        cut = [pair for pair in matches.meaning if self.past.positions.get(pair[0].ref, before) < before]
        return cut, matches.is_embedded

    def _quoted(self, passage: Passage, remark: str) -> Quotation:
        day = local(max(passage.time, 0)).date()
        dated = "" if day == date.today() else f", {day}"
        position = self.past.positions.get(passage.ref)
        order = (0, passage.time) if position is None else (1, position)
        return quotation(passage.ref, order, passage.speaker or passage.kind, passage.text, dated + remark)
