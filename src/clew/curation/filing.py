"""`remember`: filing a text by its likeness to what the library holds, with no language model."""

from msgspec.structs import replace

from clew.curation.chat_logs import is_chat_log
from clew.curation.revising import revising
from clew.errors import ClewError
from clew.library.entry import Entry
from clew.library.facts import facts_of
from clew.library.library import Library
from clew.library.operations import Author, Operation, Result, noting_masks, read_operation
from clew.library.paths import ANY_TOPIC, DEPTHS, checked_path, folder_of, is_markdown, is_overview, plain_ref
from clew.recall.entries.search import EntrySearch

UNSORTED = "notes/unsorted"  # for a text that is like nothing else
COMPARED = 20  # entries, the most alike
SAME_TOPIC = 0.3  # likeness from which a text goes beside an entry
MUCH_ALIKE = 0.8  # from which the writer is told of that entry
TRIES = 20  # to file a text with no other write in between; the last goes ahead in any case


def remember(
    library: Library, entries: EntrySearch, author: Author, text: str, path: str | None, **fields: object
) -> Result:
    """A text that is known changes nothing. One that changes a known fact takes its place. Any other is a new entry."""
    given: dict[str, object] = {"op": "add", "path": path or "", "reason": "asked to remember", "text": text}
    given |= {name: value for name, value in fields.items() if value}
    addition = read_operation(given)
    addition = replace(addition, path=checked_path(addition.path))
    if not facts_of(addition.text or ""):
        raise ClewError("there is nothing to remember: the text is empty, or only a heading or one of Clew's own notes")
    if is_chat_log(addition.text or ""):
        author = replace(author, private=True)
    for tries_left in reversed(range(TRIES)):
        # Searching takes locks of its own, so it is done outside the library's, and again if that has changed.
        mark = library.read(lambda listing: listing.mark)
        alike = similar(entries, author, addition.text or "", COMPARED)
        with library.drafting(author) as draft:
            if draft.listing.mark == mark or not tries_left:
                results = library.apply(_filed(library, author, addition, alike), author).results
                break
    if failed := next((result for result in results if result.status == "failed"), None):
        raise ClewError(failed.detail)
    first = results[0]
    remarks = [f"{result.status} {result.ref} too" if result.ref != first.ref else result.detail for result in results]
    if first.status == "added":
        remarks += [f"much like {entry.ref}" for entry, likeness in alike[:1] if likeness >= MUCH_ALIKE]
    result = replace(first, op="remember", detail="; ".join(filter(None, dict.fromkeys(remarks))))
    return noting_masks(result, given, addition)


def similar(entries: EntrySearch, author: Author, text: str, count: int) -> list[tuple[Entry, float]]:
    """Whoever writes shared entries is shown no private one, whose words or very folder could then reach git.

    A user is shown only their own: what they say revises no shared fact.
    """
    found = [pair for pair in entries.similar(text, count) if not is_overview(pair[0].ref)]
    if author.folder:
        return [pair for pair in found if pair[0].private]
    return [pair for pair in found if author.private or not pair[0].private]


def topic_for(path: str) -> str:
    """A domain alone gets a topic, so that whoever names one is not sent back for more."""
    return f"{path}/{ANY_TOPIC}" if path and "/" not in path and not is_markdown(path) else path


def _filed(library: Library, author: Author, addition: Operation, alike: list[tuple[Entry, float]]) -> list[Operation]:
    own = f"{author.folder}/" if author.folder else ""
    given = addition.path.removeprefix(own)
    addition = replace(addition, path=own + given if given else "")
    if is_markdown(addition.path):
        named = library.read(lambda listing: listing.get(addition.path) or listing.get(own + plain_ref(given)))
        upsert = replace(addition, op="upsert", text=None, append=addition.text)
        return revising([named] if named else [], addition) or [upsert]
    beside = (folder_of(entry.ref).removeprefix(own) for entry, likeness in alike if likeness >= SAME_TOPIC)
    folder = topic_for(given) or next((one for one in beside if one.count("/") + 1 in DEPTHS), UNSORTED)
    return revising([entry for entry, _ in alike], addition) or [replace(addition, path=folder)]
