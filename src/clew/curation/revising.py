"""Whether the library holds a text already, or facts that it changes; and the updates that follow."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from clew.library.entry import Entry
from clew.library.facts import Fact, Facts, facts_of
from clew.library.operations import Operation
from clew.library.paths import folder_of, is_markdown, slug
from clew.words import terms

MOST_FACTS = 12  # a longer text is a document, which is filed whole
_TITLE = re.compile(r"\s*# (.*)")


def revising(rivals: Sequence[Entry], addition: Operation) -> list[Operation]:
    """A fact is revised only where one place alone can be meant. No updates at all means that the text is new."""
    text, update = addition.text or "", replace(addition, op="update", text=None, title=None)
    facts, titled = facts_of(text), _TITLE.match(text)
    title = addition.title or (titled[1] if titled else "")
    fitting = [entry for entry in rivals if _is_under(entry, addition.path) and _is_about(entry, title, addition.path)]
    known = [(entry, Facts(facts_of(entry.text))) for entry in fitting]
    for entry, held in known:
        if all(map(held.says, facts)):
            return [replace(update, path=entry.ref, tags=_tags(entry, addition))]
    updates, rest, stated = [], text, Facts(facts)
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


def _changed(held: Facts, new: Fact) -> Iterator[Fact]:
    under = set(terms(new.section))
    return (old for old in held.near(new) if under <= set(terms(old.section)) and old.is_changed_by(new))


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
