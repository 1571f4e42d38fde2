"""`remember`: filing a text by its likeness to what the library holds, with no language model."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from clew.errors import ClewError
from clew.library.entry import Entry
from clew.library.facts import Fact, Facts, facts_of
from clew.library.library import Library
from clew.library.operations import Author, Operation, Result, read_operation
from clew.library.paths import ANY_TOPIC, DEPTHS, checked_path, folder_of, is_markdown, is_overview, plain_ref, slug
from clew.recall.entries.search import EntrySearch

UNSORTED = "notes/unsorted"  # for a text that is like nothing else
COMPARED = 20  # entries, the most alike
SAME_TOPIC = 0.3  # likeness from which a text goes beside an entry
REVISING = 12  # facts; a longer text is a document, which is filed whole
TRIES = 20  # when other writers keep changing the same entry


def remember(
    library: Library, entries: EntrySearch, author: Author, text: str, path: str | None, **fields: object
) -> Result:
    """A text that is known changes nothing. One that changes a known fact takes its place. Any other is a new entry."""
    given = {"op": "add", "path": path or "", "reason": "asked to remember", "text": text}
    note = read_operation(given | {name: value for name, value in fields.items() if value})
    if not facts_of(note.text or ""):
        raise ClewError("there is nothing to remember: the text is empty, or only a heading or one of Clew's own notes")
    for tries_left in reversed(range(TRIES)):
        operations = _filed(library, entries, author, replace(note, path=checked_path(note.path)))
        results = library.apply(operations, author).results
        failed = next((result for result in results if result.status == "failed"), None)
        if failed is None:
            break
        if not tries_left or all(_is_current(library, operation) for operation in operations):
            raise ClewError(failed.detail)
    others = [f"{result.status} {result.ref} too" for result in results[1:]]
    return replace(results[0], op="remember", detail="; ".join(filter(None, [results[0].detail, *others])))


def topic_for(path: str) -> str:
    """A domain alone gets a topic, so that whoever names one is not sent back for more."""
    return f"{path}/{ANY_TOPIC}" if path and "/" not in path and not is_markdown(path) else path


def _filed(library: Library, entries: EntrySearch, author: Author, note: Operation) -> list[Operation]:
    text = note.text or ""
    if is_markdown(note.path):
        named = library.read(lambda listing: listing.get(note.path) or listing.get(plain_ref(note.path)))
        return revising([named] if named else [], note) or [replace(note, op="upsert", text=None, append=text)]
    alike = [(entry, likeness) for entry, likeness in entries.similar(text, COMPARED) if not is_overview(entry.ref)]
    # A path says what a text is about, so "the port is 5433" under staging leaves production's port alone.
    rivals = [entry for entry, _ in alike if (author.private or not entry.private) and _is_under(entry, note.path)]
    beside = (folder_of(entry.ref) for entry, likeness in alike if likeness >= SAME_TOPIC)
    folder = topic_for(note.path) or next((one for one in beside if one.count("/") + 1 in DEPTHS), UNSORTED)
    return revising(rivals, note) or [replace(note, path=folder)]


def revising(rivals: Sequence[Entry], note: Operation) -> list[Operation]:
    """The updates of those entries that hold the text already, or facts that it changes."""
    facts, touch = facts_of(note.text or ""), replace(note, op="update", text=None, title=None)
    known = [(entry, Facts(facts_of(entry.text))) for entry in rivals]
    for entry, held in known:
        if all(map(held.says, facts)):
            return [replace(touch, path=entry.ref, tags=_tags(entry, note))]
    updates: list[Operation] = []
    for entry, held in known if len(facts) <= REVISING else ():
        body = entry.text
        for old, new in _changed(held, facts):
            body = re.sub(_spelling(old), new.text.replace("\\", r"\\"), body)
        if body != entry.text:
            rest = "\n".join(fact.text for fact in facts if not Facts(facts_of(body)).says(fact))
            more = None if updates else rest or None
            updates.append(
                replace(touch, path=entry.ref, text=body, append=more, tags=_tags(entry, note), version=entry.version)
            )
    return updates


def _changed(held: Facts, facts: list[Fact]) -> Iterator[tuple[Fact, Fact]]:
    repeated = Facts(facts)
    for new in facts:
        if not held.says(new) and (old := held.changed_by(new)) and not repeated.says(old):
            yield old, new


def _spelling(fact: Fact) -> str:
    """A pattern for the fact as its file has it: perhaps folded, or with a part in bold."""
    words = (r"(?:\*\*)?".join(map(re.escape, word)) for word in fact.text.split())
    return r"(?<!\w)(?:\*\*)?" + r"(?:\*\*)?\s+(?:\*\*)?".join(words) + r"(?:\*\*)?(?!\w)"


def _tags(entry: Entry, note: Operation) -> list[str] | None:
    return [*dict.fromkeys([*entry.tags, *note.tags])] if note.tags else None


def _is_under(entry: Entry, folder: str) -> bool:
    wanted = [slug(part) for part in folder.split("/") if part]
    return [slug(part) for part in folder_of(entry.ref).split("/")][: len(wanted)] == wanted


def _is_current(library: Library, operation: Operation) -> bool:
    return operation.version is None or operation.version == library.entry(operation.path).version
