"""Put the story that a writer prepared on a ledger's page."""

from collections import Counter
from collections.abc import Callable, Iterator

from clew.ledger.observation import Observation
from clew.store.records import TOPICS, Kept, StoryLine, WrittenStory
from clew.store.refs import short
from clew.window.ledger_page import LedgerPage
from clew.window.run_state import Sources
from clew.words import clip, terms

STORY_SHARE, STORY_LIMIT = 0.6, 4000  # of the ledger, and in tokens: what a writer is asked to fill
SPARED = 0.12  # of the ledger, at least, for the steps after the story and the working set
THIN = 0.2  # of that room; a story that is shorter stands only for the steps that it cites
REPEATS = 0.5  # share of a revised statement's terms that, if a line has them, put it out of date
URGENT = ("goal", "open", "next")  # topics that are the last to lose a line


def story_room(ledger_room: float) -> float:
    """Return the tokens that a written story may expect in a ledger of this size."""
    return min(STORY_SHARE * ledger_room, STORY_LIMIT)


def add_story(sources: Sources, page: LedgerPage, room: float) -> Callable[[Observation], bool]:
    """Add the run's story to a page of `room` tokens. Return a test of whether it tells an observation."""
    story, before = sources.trace.story, page.tokens
    if story is None:
        return lambda _: False
    opening = f"\nWritten from the steps up to {short(story.step)}. Where a later step says otherwise, that holds."
    lines, ranks, cited = [], Counter[str](), set[str]()
    for line in _current(story, sources):
        ranks[line.topic] += 1
        lines.append((ranks[line.topic], line))
    for rank, line in sorted(lines, key=lambda pair: pair[0] / ranks[pair[1].topic] / (1 + (pair[1].topic in URGENT))):
        topic, refs = TOPICS.index(line.topic), ", ".join(map(short, line.cites))
        # Quoted, as a writer may have taken its words from a tool.
        pieces = {
            (-1,): opening,
            (topic,): f"\n{line.topic.capitalize()}:",
            (topic, 0, rank): f"\n> {line.text} [{refs}]",
        }
        if page.put("written", pieces, (1 - SPARED) * room):
            page.kept.append(Kept(line.cites[0], line.topic, clip(line.text, 160), 1, "in the written story"))
            cited.update(line.cites)
    if page.tokens - before < THIN * story_room(room):
        return lambda item: item.ref in cited
    return lambda item: item.position < story.position


def _current(story: WrittenStory, sources: Sources) -> Iterator[StoryLine]:
    """Yield the lines, but for those that repeat a statement which was revised after the writer had read it."""
    ledger = sources.state.ledger
    successor = ledger.revisions.successor
    for line in story.standing(sources.trace.abandoned):
        said = (one for ref in line.cites for one in ledger.said_in.get(ref, ()) if one in successor)
        revised = (one.terms for one in said if ledger.revisions.current(one).position >= story.position)
        if not any(len(old.intersection(terms(line.text))) >= REPEATS * len(old) for old in revised):
            yield line
