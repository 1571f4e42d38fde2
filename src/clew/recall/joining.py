"""Entries among the hits of a recall: finding them, and setting them in order with the steps."""

from collections.abc import Sequence

from msgspec.structs import replace

from clew.library.entry import Entry
from clew.library.facts import Fact
from clew.recall.entries.search import Found
from clew.recall.explaining import NAMED
from clew.recall.hits import ENTRY, Hit
from clew.recall.passages import seconds
from clew.recall.query import Filter
from clew.recall.shelf import Shelf
from clew.times import local
from clew.trace.refs import entry_mentions
from clew.words import sentences

DATED = 200  # entries that are fetched when a filter by date will drop some
NEAR_TIE = 0.15  # of score, that an entry may lie behind a step that it cites: it is that step, read and kept


def found_in(shelf: Shelf, text: str, count: int, within: Filter) -> list[Found]:
    dated = within.since is not None or within.until is not None
    found = shelf.entries.search(text, max(count, DATED) if dated else count).found
    return [item for item in found if _is_within(item.entry, within)][:count]


def named_in(shelf: Shelf, text: str, within: Filter) -> list[Hit]:
    """The entries whose refs a query holds, whole."""
    refs = dict.fromkeys([text.strip(), *(mention.ref for mention in entry_mentions(text))])
    wanted = [ref for ref in refs if ref.lower().endswith(".md") and ref.isprintable()]
    entries = shelf.library.read(lambda listing: listing.among(wanted)) if wanted else []
    entries = [entry for entry in entries if _is_within(entry, within)]
    shelf.library.note_use(entries)
    return [as_hit(Found(entry, entry.text, 1.0, None, NAMED)) for entry in entries]


def as_hit(found: Found) -> Hit:
    time = found.entry.updated and local(seconds(found.entry.updated)).isoformat()
    return Hit(found.entry.ref, found.passage, round(found.score, 4), ENTRY, time, found.superseded_by, found.why)


def joined(found: Sequence[Found], steps: Sequence[Hit]) -> list[Hit]:
    """By score, except that an entry leads a step that it has overtaken, and in a near-tie one that it cites."""
    entries, steps = [], list(steps)
    for item in found:
        hit, cited = as_hit(item), {source.ref for source in item.entry.sources}
        score = hit.score
        for at, step in enumerate(() if item.superseded_by else steps):
            if outdates(item.entry, step.text):
                steps[at] = replace(step, superseded_by=hit.ref)
                score = max(score, step.score)
            elif step.ref in cited and step.score <= hit.score + NEAR_TIE:
                score = max(score, step.score)
        entries.append(replace(hit, score=score))
    return sorted([*entries, *steps], key=lambda hit: -hit.score)


def outdates(entry: Entry, text: str) -> bool:
    """Whether a text states a fact that the entry once held, and holds no longer."""
    said = [Fact(sentence) for sentence in sentences(text)] if entry.superseded else []
    stale = [old for old in (Fact(item.text) for item in entry.superseded) if any(map(old.is_extended_by, said))]
    return any(not any(old.is_extended_by(Fact(now)) for now in sentences(entry.text)) for old in stale)


def _is_within(entry: Entry, within: Filter) -> bool:
    if not entry.updated:
        return within.since is None and within.until is None
    time = seconds(entry.updated)
    return (within.since is None or time >= within.since) and (within.until is None or time < within.until)
