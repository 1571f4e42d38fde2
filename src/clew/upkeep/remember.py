"""Filing a text by its likeness to what the library holds, and the tools with which an agent writes."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from clew.errors import ClewError
from clew.ledger.chats import is_chat_log
from clew.ledger.supersession import replaces
from clew.library.entry import Entry
from clew.library.facts import Fact, FactIndex, facts_of
from clew.library.library import Library
from clew.library.operations import Author, Batch, Operation, Result, noting_masks, read_operation
from clew.library.refs import ANY_TOPIC, DEPTHS, checked_path, folder_of, is_markdown, is_overview, plain_ref, slug
from clew.models.llm import read_prompt
from clew.models.toolbox import Tool
from clew.recall.entries.search import EntrySearch
from clew.words import terms

MOST_FACTS = 12  # a longer text is a document, which is filed whole
_TITLE = re.compile(r"\s*# (.*)")


def revising(rivals: Sequence[Entry], addition: Operation) -> list[Operation]:
    """A fact is revised only where one place alone can be meant. No updates at all means that the text is new."""
    text, update = addition.text or "", replace(addition, op="update", text=None, title=None)
    facts, titled = facts_of(text), _TITLE.match(text)
    title = addition.title or (titled[1] if titled else "")
    fitting = [entry for entry in rivals if _is_under(entry, addition.path) and _is_about(entry, title, addition.path)]
    known = [(entry, FactIndex(facts_of(entry.text))) for entry in fitting]
    for entry, held in known:
        if all(map(held.says, facts)):
            return [replace(update, path=entry.ref, tags=_tags(entry, addition))]
    updates, rest, stated = [], text, FactIndex(facts)
    for new in facts if len(facts) <= MOST_FACTS else ():
        places = [(entry, old) for entry, held in known if not held.says(new) for old in _changed(held, new)]
        if (
            len(places) == 1
            and not stated.says(places[0][1])
            and (addition.path or title or _stands_alone(*places[0], new))
        ):
            entry, old = places[0]
            if passage := _passage(entry.text, old):
                lead, spelt = passage
                revision = replace(update, path=entry.ref, replaces=lead + spelt, text=lead + new.text)
                updates.append(replace(revision, tags=_tags(entry, addition)))
                rest = re.sub(rf"(?m)(?:^[ \t]*[-*+] )?{_spelling(new)}[ \t]*", "", rest, count=1)
    if updates and facts_of(rest):
        updates[-1] = replace(updates[-1], append=rest.strip())
    return updates


def _changed(held: FactIndex, new: Fact) -> Iterator[Fact]:
    under = set(terms(new.section))
    return (old for old in held.near(new) if under <= set(terms(old.section)) and replaces(old.text, new.text))


def _stands_alone(entry: Entry, old: Fact, new: Fact) -> bool:
    """Under the heading "Redis", "the port is 6379" is Redis's. A text that says no more than "the port" is not."""
    about = set(terms(f"{old.section} {entry.title} {entry.ref[:-3]}")) - old.terms - {"note", "unsort", "general"}
    return len(old.terms & new.terms) > 1 or not about or not about.isdisjoint(terms(f"{new.section} {new.text}"))


def _is_about(entry: Entry, title: str, path: str) -> bool:
    return is_markdown(path) or set(terms(title)) <= set(terms(f"{entry.title} {entry.ref} {entry.text}"))


def _is_under(entry: Entry, path: str) -> bool:
    """A path says what a text is about, so "the port is 5433" under staging leaves production's port alone."""
    wanted = [slug(part) for part in (folder_of(path) if is_markdown(path) else path).split("/") if part]
    return [slug(part) for part in folder_of(entry.ref).split("/")][: len(wanted)] == wanted


def _passage(text: str, fact: Fact) -> tuple[str, str] | None:
    """The fact as the text spells it, led by all from its heading on if it stands in other sections too."""
    heading = re.search(rf"(?m)^#+ {re.escape(fact.section.rpartition(' / ')[2])}\s*$", text) if fact.section else None
    pattern, start = re.compile(_spelling(fact)), heading.start() if heading else 0
    if found := pattern.search(text, start):
        return text[start : found.start()] if len(pattern.findall(text)) > 1 else "", found[0]
    return None


def _spelling(fact: Fact) -> str:
    """A pattern for the fact as a file may have it: folded, or with a part in bold."""
    words = (r"(?:\*\*)?".join(map(re.escape, word)) for word in fact.text.split())
    return r"(?<!\w)(?:\*\*)?" + r"(?:\*\*)?\s+(?:\*\*)?".join(words) + r"(?:\*\*)?(?!\w)"


def _tags(entry: Entry, addition: Operation) -> list[str] | None:
    return [*dict.fromkeys([*entry.tags, *addition.tags])] if addition.tags else None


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
        mark = library.listing().mark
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
        listing = library.listing()
        named = listing.get(addition.path) or listing.get(own + plain_ref(given))
        upsert = replace(addition, op="upsert", text=None, append=addition.text)
        return revising([named] if named else [], addition) or [upsert]
    beside = (folder_of(entry.ref).removeprefix(own) for entry, likeness in alike if likeness >= SAME_TOPIC)
    folder = topic_for(given) or next((one for one in beside if one.count("/") + 1 in DEPTHS), UNSORTED)
    return revising([entry for entry, _ in alike], addition) or [replace(addition, path=folder)]


BATCH_LIMIT = 100  # operations in one call; what a person can still review as one change


class _Remember(Struct, forbid_unknown_fields=True):
    text: Annotated[str, Meta(description="The fact, decision or rule, in sentences that make sense on their own.")]
    path: Annotated[str | None, Meta(description="A folder, as domain/topic. Leave it out to have one chosen.")] = None
    sources: Annotated[list[str] | None, Meta(description="Refs of the steps, or the files, that it came from.")] = None


class _Curate(Struct, forbid_unknown_fields=True):
    # Read one by one later, so that a bad operation gets a result of its own.
    operations: Annotated[list[Any], Meta(min_length=1, max_length=BATCH_LIMIT)]


class _CurateAsShown(Struct):
    operations: list[Operation]


def writing_tools(library: Library, entries: EntrySearch, author: Author) -> list[Tool]:
    def keep(arguments: _Remember) -> str:
        return str(remember(library, entries, author, **msgspec.structs.asdict(arguments)))

    def curate(arguments: _Curate) -> str:
        batch = library.apply(arguments.operations, author)
        if failed := [f"operation {n} {one}" for n, one in enumerate(batch.results, 1) if one.status == "failed"]:
            raise ClewError("\n".join([*failed, "Nothing was written. Mend that, and send the whole batch again."]))
        return _told(batch)

    return [
        Tool("memory_remember", read_prompt(__package__, "remember_tool"), _Remember, keep),
        Tool("memory_curate", read_prompt(__package__, "curate_tool"), _Curate, curate, shown=_CurateAsShown),
    ]


def _told(batch: Batch) -> str:
    """All of a batch waits for one reason, which is given once."""
    first, *rest = batch.results
    rest = [msgspec.structs.replace(one, detail="") if one.status == "waiting" else one for one in rest]
    return str(Batch([first, *rest]))
