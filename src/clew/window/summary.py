"""The summary with which an agent has replaced its own history, and what a ledger therefore need not repeat."""

from collections import Counter, defaultdict
from collections.abc import Container

from clew.ledger.english import NEGATES
from clew.ledger.grounding import support
from clew.ledger.speakers import evidence_in
from clew.store.history import NEW_MESSAGES, is_labelled, is_long
from clew.store.step import Media, Step
from clew.store.trace import Trace
from clew.words import lines, terms

LENGTH_READ = 60_000  # characters; the longest summaries have about half as many
NEIGHBOURS = 3  # lines in a row that may say one thing; words from all over a summary would seem to say anything
SAID = 0.7  # share of a statement's terms. Too high a bar costs room, and too low a one loses a finding
LONGEST = 600  # characters of a statement; no few lines say all of a longer one
OPENING = 40  # messages, among which a summary stands; Codex puts the user's earlier ones ahead of it


class Summary:
    def __init__(self, text: str = "") -> None:
        self.text = text[:LENGTH_READ]
        rows = list(filter(str.strip, lines(self.text)))
        self._stretches = ["\n".join(rows[i : i + NEIGHBOURS]) for i in range(len(rows))]
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        for number, stretch in enumerate(self._stretches):
            for term in set(terms(stretch)):
                self._holders[term].append(number)

    def says(self, statement: str) -> bool:
        """Return whether one place in it has most of a statement's words, all of its exact values, and its "not"."""
        about = sorted(set(terms(statement))) if self.text and len(statement) <= LONGEST else []
        for number, held in Counter(number for term in about for number in self._holders[term]).most_common(NEIGHBOURS):
            stretch = self._stretches[number]
            agrees = held >= SAID * len(about) and (NEGATES.search(stretch) or not NEGATES.search(statement))
            if agrees and not support(statement, stretch).invented:
                return True
        return False


def summary_in(trace: Trace, in_view: Container[str]) -> str:
    """Return the summary among these steps; nothing if there is none, or the provider has encrypted it."""
    step = _summary_step(trace)
    return evidence_in(step) if step and step.ref in in_view else ""


def is_just_compacted(trace: Trace) -> bool:
    """Return whether a summary has lately taken the place of the run's steps, and no ledger has followed it yet."""
    step = _summary_step(trace) if len(trace.path) < len(trace.order) else None
    latest = [one.ref for one in trace.order[-NEW_MESSAGES:]]
    if step is None or step.ref not in latest:
        return False
    if trace.cut and trace.cut.ledger and any(trace.cut.ledger in one.text for one in trace.path):
        return False  # a hook gave it
    followed = {note.step for note in trace.notes.values() if note.kind == "ledger"}
    return followed.union([trace.cut.step] if trace.cut else []).isdisjoint(latest[latest.index(step.ref) :])


def _summary_step(trace: Trace) -> Step | None:
    """Return the message that stands ahead of every reply, though it came after one, and says that it sums up."""
    replies = (i for i, step in enumerate(trace.order) if step.role == "assistant" and step.ref not in trace.abandoned)
    opening = {step.ref for step in trace.order[: next(replies, len(trace.order)) + 1]}
    found = None
    for step in trace.path[:OPENING]:
        if step.role == "assistant":
            break
        is_encrypted = any(isinstance(part, Media) and part.kind == "compaction" for part in step.parts)
        if step.ref not in opening and (is_encrypted or (step.role == "user" and is_long(step) and is_labelled(step))):
            found = step
    return found
