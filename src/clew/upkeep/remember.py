"""Filing a text by its likeness to what the library holds, and the tools with which an agent writes."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from clew.errors import ClewError
from clew.ledger.chats import is_chat_log
from clew.ledger.supersession import replaces
from clew.library.entry import Entry
from clew.library.facts import Fact, FactIndex, facts_of
from clew.library.listing import Listing
from clew.library.operations import Author, Batch, Operation, Result, noting_masks, read_operation
from clew.library.refs import ANY_TOPIC, DEPTHS, checked_path, folder_of, is_markdown, is_overview, plain_ref, slug
from clew.models.llm import read_prompt
from clew.models.toolbox import Tool
from clew.recall.entries.search import EntrySearch
from clew.words import terms

UNSORTED = "notes/unsorted"  # for a text that is like nothing else
COMPARED = 20  # entries, the most alike
SAME_TOPIC = 0.3  # likeness from which a text goes beside an entry
MUCH_ALIKE = 0.8  # from which the writer is told of that entry
TRIES = 20  # to file a text with no other write in between; the last goes ahead in any case
MOST_FACTS = 12  # a longer text is a document, which is filed whole
BATCH_LIMIT = 100  # operations in one call; what a person can still review as one change
_NO_SUBJECT = frozenset(terms(f"{UNSORTED} {ANY_TOPIC}"))


def remember(entries: EntrySearch, author: Author, text: str, path: str | None, **fields: object) -> Result:
    """File a text. A known one changes nothing, one that changes a fact takes its place, and any other is added."""
    given: dict[str, object] = {"op": "add", "path": path or "", "reason": "asked to remember", "text": text}
    given |= {name: value for name, value in fields.items() if value}
    library, addition = entries.library, read_operation(given)
    addition, text = replace(addition, path=checked_path(addition.path)), addition.text or ""
    if not facts_of(text):
        raise ClewError("there is nothing to remember: the text is empty, or only a heading or one of Clew's own notes")
    author = replace(author, private=author.private or is_chat_log(text))
    for tries_left in reversed(range(TRIES)):
        # Searching takes locks of its own, so it is done outside the library's, and again if that has changed.
        mark, alike = library.listing().mark, similar(entries, author, text, COMPARED)
        with library.drafting(author) as draft:
            if draft.listing.mark == mark or not tries_left:
                results = library.apply(_filed(draft.listing, author, addition, alike), author).results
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
    """Return the entries like a text that an author may build on, each with its likeness.

    Whoever writes shared entries is shown no private one, whose words or very folder could then reach git. A user is
    shown only their own: what they say revises no shared fact.
    """
    shown = (True,) if author.folder else (False, author.private)
    return [pair for pair in entries.similar(text, count) if pair[0].private in shown and not is_overview(pair[0].ref)]


def topic_for(path: str) -> str:
    """Give a domain alone a topic, so that whoever names one is not sent back for more."""
    return f"{path}/{ANY_TOPIC}" if path and "/" not in path and not is_markdown(path) else path


def _filed(listing: Listing, author: Author, addition: Operation, alike: list[tuple[Entry, float]]) -> list[Operation]:
    own = f"{author.folder}/" if author.folder else ""
    given = addition.path.removeprefix(own)
    addition = replace(addition, path=own + given if given else "")
    if is_markdown(addition.path):
        named = listing.get(addition.path) or listing.get(own + plain_ref(given))
        upsert = replace(addition, op="upsert", text=None, append=addition.text)
        return revising([named] if named else [], addition) or [upsert]
    beside = (folder_of(entry.ref).removeprefix(own) for entry, likeness in alike if likeness >= SAME_TOPIC)
    folder = topic_for(given) or next((one for one in beside if one.count("/") + 1 in DEPTHS), UNSORTED)
    return revising([entry for entry, _ in alike], addition) or [replace(addition, path=folder)]


def revising(entries: Sequence[Entry], addition: Operation) -> list[Operation]:
    """Return the updates that a text makes to these entries; none if it is new. Only one place may be meant."""
    text, facts = addition.text or "", facts_of(addition.text or "")
    title = addition.title or (heading[1] if (heading := re.match(r"\s*# (.*)", text)) else "")
    known = [(entry, FactIndex(facts_of(entry.text))) for entry in entries if _is_meant(entry, title, addition.path)]

    def update(entry: Entry, passage: str | None = None, new: str | None = None) -> Operation:
        tags = [*dict.fromkeys([*entry.tags, *addition.tags])] if addition.tags else None
        return replace(addition, op="update", path=entry.ref, title=None, tags=tags, replaces=passage, text=new)

    if holder := next((entry for entry, held in known if all(map(held.says, facts))), None):
        return [update(holder)]
    updates, rest, stated = [], text, FactIndex(facts)
    for new in facts if len(facts) <= MOST_FACTS else ():
        near = ((entry, old) for entry, held in known if not held.says(new) for old in held.near(new))
        places = [(e, old) for e, old in near if _has_all(old.section, new.section) and replaces(old.text, new.text)]
        for entry, old in places if len(places) == 1 else ():
            is_clear = addition.path or title or _names_its_subject(new, old, entry)
            if is_clear and not stated.says(old) and (passage := _passage(entry.text, old)):
                lead, spelt = passage
                updates.append(update(entry, lead + spelt, lead + new.text))
                rest = re.sub(rf"(?m)(?:^[ \t]*[-*+] )?{_spelling(new)}[ \t]*", "", rest, count=1)
    if updates and facts_of(rest):
        updates[-1] = replace(updates[-1], append=rest.strip())
    return updates


def _has_all(text: str, words: str) -> bool:
    return set(terms(words)) <= set(terms(text))


def _is_meant(entry: Entry, title: str, path: str) -> bool:
    """Return whether an entry fits a title and a path: "the port is 5433" under staging leaves production's alone."""
    wanted = [slug(part) for part in (folder_of(path) if is_markdown(path) else path).split("/") if part]
    is_under = [slug(part) for part in folder_of(entry.ref).split("/")][: len(wanted)] == wanted
    return is_under and (is_markdown(path) or _has_all(f"{entry.title} {entry.ref} {entry.text}", title))


def _names_its_subject(new: Fact, old: Fact, entry: Entry) -> bool:
    # Under the heading "Redis", "the port is 6379" is Redis's. A text that says no more than "the port" is not.
    about = set(terms(f"{old.section} {entry.title} {entry.ref[:-3]}")) - old.terms - _NO_SUBJECT
    return len(old.terms & new.terms) > 1 or not about or not about.isdisjoint(terms(f"{new.section} {new.text}"))


def _passage(text: str, fact: Fact) -> tuple[str, str] | None:
    """Return a fact as a text spells it, after all from its heading on if it stands in other sections too."""
    heading = re.search(rf"(?m)^#+ {re.escape(fact.section.rpartition(' / ')[2])}\s*$", text) if fact.section else None
    pattern, start = re.compile(_spelling(fact)), heading.start() if heading else 0
    if found := pattern.search(text, start):
        return text[start : found.start()] if len(pattern.findall(text)) > 1 else "", found[0]
    return None


def _spelling(fact: Fact) -> str:
    """Return a pattern for a fact as a file may have it: folded, or with a part in bold."""
    words = (r"(?:\*\*)?".join(map(re.escape, word)) for word in fact.text.split())
    return r"(?<!\w)(?:\*\*)?" + r"(?:\*\*)?\s+(?:\*\*)?".join(words) + r"(?:\*\*)?(?!\w)"


class _Remember(Struct, forbid_unknown_fields=True):
    text: Annotated[str, Meta(description="The fact, decision or rule, in sentences that make sense on their own.")]
    path: Annotated[str | None, Meta(description="A folder, as domain/topic. Leave it out to have one chosen.")] = None
    sources: Annotated[list[str] | None, Meta(description="Refs of the steps, or the files, that it came from.")] = None


class _Curate(Struct, forbid_unknown_fields=True):
    # They are read one by one later, so that a bad operation gets a result of its own.
    operations: Annotated[list[Any], Meta(min_length=1, max_length=BATCH_LIMIT)]


class _CurateAsShown(Struct):
    operations: list[Operation]


def writing_tools(entries: EntrySearch, author: Author) -> list[Tool]:
    def keep(arguments: _Remember) -> str:
        return str(remember(entries, author, **asdict(arguments)))

    def curate(arguments: _Curate) -> str:
        first, *rest = results = entries.library.apply(arguments.operations, author).results
        if failed := [f"operation {n} {one}" for n, one in enumerate(results, 1) if one.status == "failed"]:
            raise ClewError("\n".join([*failed, "Nothing was written. Fix that, and send the whole batch again."]))
        # All of a batch waits for one reason, which is given once.
        return str(Batch([first, *(replace(one, detail="") if one.status == "waiting" else one for one in rest)]))

    return [
        Tool("memory_remember", read_prompt(__package__, "remember_tool"), _Remember, keep),
        Tool("memory_curate", read_prompt(__package__, "curate_tool"), _Curate, curate, shown=_CurateAsShown),
    ]
