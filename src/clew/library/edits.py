"""Adding and updating: what an operation does to an entry's text, fields and sources."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from clew.errors import ClewError
from clew.ledger.grounding import support
from clew.library.document import Document, More, blocks, decode
from clew.library.entry import BOOKKEEPING, Citation, Entry, Superseded, after_update, version_of
from clew.library.facts import Fact, FactIndex, difference, facts_of
from clew.library.journal import Draft
from clew.library.operations import Operation, Result
from clew.library.refs import (
    DEPTHS,
    MENTIONS,
    checked_path,
    checked_ref,
    folder_of,
    is_markdown,
    is_overview,
    numbered,
    slug,
)
from clew.library.tree import Place, blank_overview
from clew.store.overview import in_full
from clew.store.refs import new_id, run_of
from clew.store.secrets.masking import mask
from clew.store.step import Step
from clew.store.store import Store
from clew.store.users import Scope
from clew.times import utc_iso
from clew.words import clip, lines, names, squeeze, terms

TITLE_LENGTH = 70  # characters of the first fact, where no title is given
FACT_SHOWN = 120  # characters, in a result
QUOTE_LENGTH = 200  # characters
REPEATED = 0.6  # of a clause's terms
FILES_CITED = 20  # of those that a text names
LARGEST_CITED = 5_000_000  # bytes; a larger file is data, which changes without making a note stale
_IN_A_TRACE = re.compile(r"[^/]+:(note|cut|reminder|item)?\d+")
_FILE_LINE = re.compile(r"\.\w+:\d+$")


def add(draft: Draft, operation: Operation) -> Result:
    """Add an entry. A path that ends in `.md` is its own; any other is its folder, and the title names it."""
    text = "\n\n".join(filter(None, [operation.text, operation.append])).strip("\n")
    document = decode(text.encode())  # it may bring front matter of its own, which must not be doubled
    if draft.author.is_model:  # it cannot speak for who wrote the entry, or when
        document = document.with_fields(dict.fromkeys(BOOKKEEPING))
    if operation.replaces or not (facts := facts_of(document.body)):
        raise ClewError("a new entry needs `text` that states something, and takes no `replaces`")
    title = squeeze(operation.title or "") or clip(facts[0].text.rstrip("."), TITLE_LENGTH)
    path = checked_path(operation.path)
    named = is_markdown(path)
    for ref in numbered(new_ref(draft, path if named else f"{path}/{slug(title)}.md")):
        if _is_free(draft, ref):
            break
        if squeeze((taken := draft.entry(ref)).text) == squeeze(document.body) and operation.title in (
            None,
            taken.title,
        ):
            return Result(operation.op, ref, "unchanged", "it says that already")
        if named:
            raise ClewError(f"{ref} exists; update it, or add under another name")
    now, own = utc_iso(draft.now), document.fields()[0]
    titled = is_overview(ref) or document.body.lstrip().startswith("# ")
    made: dict[str, object] = {
        "title": None if titled else title,
        "author": draft.author.name,
        "created": now,
        "id": new_id(),
    }
    made["by_model"] = draft.author.is_model or None
    draft.save(Place(ref, draft.author.private), document.with_body(document.body))
    fields = {name: value for name, value in made.items() if name not in own}
    draft.edit(ref, fields | _fields(draft, operation, draft.entry(ref), document.body))
    is_owners_private = draft.author.private and not draft.author.folder
    return Result(operation.op, ref, "added", "private until you share it" if is_owners_private else "")


def update(draft: Draft, operation: Operation, *, also: Sequence[Superseded] = ()) -> Result:
    ref = checked_ref(operation.path)
    entry, document = draft.entry(ref), draft.document(ref)
    refuse_harness(entry)
    given = Document(operation.text or "")
    body = _body(entry, operation, given.body)
    changed, dropped = difference("" if f"{entry.text}\n".encode() == blank_overview(ref) else entry.text, body)
    fields = _fields(draft, operation, entry, body if body != entry.text else "")
    if operation.text and not operation.replaces:
        fields = _edited_fields(given, document) | fields
    if body == entry.text and not also and document.with_fields(fields).fields() == document.fields():
        return Result(operation.op, ref, "unchanged", "it says that already")
    now = utc_iso(draft.now)
    if history := [*also, *(Superseded(old.text, _since(entry, old), now, new.text) for old, new in changed)]:
        fields["superseded"] = More(msgspec.to_builtins(history))
    for name in {"title", "summary"} - fields.keys():  # neither may go on stating what the text no longer does
        stated = getattr(entry, name)
        if (now_stated := _restated(stated, changed)) != stated:
            fields[name] = now_stated
    stamps = {"updated": now, "updated_by": draft.author.name, "importance": round(after_update(entry, draft.now), 1)}
    if not draft.author.is_model:
        fields["by_model"] = None
    draft.edit(ref, fields | stamps, None if body == entry.text else body)
    if entry.lesson is not None and draft.author.is_model:
        draft.doubts.append(f"{ref} is a lesson, which every run may be given, and a model would change it")
    draft.doubts += [f"{ref} would lose: {fact.text}" for fact in dropped]
    return Result(
        operation.op, ref, "updated", "; ".join(f'superseded "{clip(old.text, FACT_SHOWN)}"' for old, _ in changed)
    )


def upsert(draft: Draft, operation: Operation) -> Result:
    path = checked_path(operation.path)
    if is_markdown(path):
        ref = path if draft.place(path) else new_ref(draft, path)
    elif title := squeeze(operation.title or "").casefold():
        named = numbered(new_ref(draft, f"{path}/{slug(title)}.md"))  # C++ and C# make one name, and are two titles
        ref = next(ref for ref in named if _is_free(draft, ref) or draft.entry(ref).title.casefold() == title)
    else:
        raise ClewError("upsert needs a path that ends in .md, or a folder and a title")
    return (add if _is_free(draft, ref) else update)(draft, msgspec.structs.replace(operation, path=ref))


def refuse_harness(*entries: Entry) -> None:
    if ref := next((entry.ref for entry in entries if entry.is_harness), None):
        raise ClewError(f"{ref} is a promoted harness, which only `clew promote` or your editor changes; use another")


def new_ref(draft: Draft, ref: str) -> str:
    """Return the ref as it will be spelt: the folders that exist as they are, and the rest in plain lower case.

    A user's entry goes below that user's folder.
    """
    parts = [draft.author.folder] if draft.author.folder else []
    *folders, name = ref.removeprefix(f"{draft.author.folder}/").split("/")
    if not (is_overview(ref) or (all(folders) and len(folders) in DEPTHS)):
        raise ClewError(f"{folder_of(ref)!r} is not a place for an entry; use domain/topic or domain/topic/subtopic")
    for folder in folders:
        parts.append(folder if draft.has_folder("/".join([*parts, folder])) else slug(folder))
    kept = "/".join([*parts, name])
    if is_overview(ref) or draft.place(kept):
        return kept
    return "/".join([*parts, f"{slug(name[:-3]).replace('readme', 'read-me')}.md"])


def _is_free(draft: Draft, ref: str) -> bool:
    place = draft.place(ref)
    return place is None or (place.private == draft.author.private and draft.read(place) == blank_overview(ref))


def _body(entry: Entry, operation: Operation, rewrite: str) -> str:
    """Return the text as an update leaves it. `rewrite` is the operation's text, without any front matter."""
    body = entry.text if operation.text is None or operation.replaces else rewrite
    if operation.replaces:
        found = list(re.finditer(r"\s+".join(map(re.escape, operation.replaces.split())), body))
        if len(found) != 1:
            raise ClewError(f"{entry.ref} has the passage in `replaces` {len(found)} times; quote it exactly, and once")
        body = f"{body[: found[0].start()]}{operation.text}{body[found[0].end() :]}"
    if operation.append and not _repeats(operation.append, body):
        listing = body.rpartition("\n")[2][:2] == operation.append[:2] and operation.append[:2] in ("- ", "* ")
        body = body.rstrip("\n") + ("\n" if listing else "\n\n") + operation.append.strip("\n")
    return body.strip("\n")


def _repeats(addition: str, body: str) -> bool:
    """Return whether the body says this already. Code or a section may have a point though each line is known."""
    if f"\n{addition.strip()}\n" in f"\n{body}\n":
        return True
    facts = facts_of(addition)
    return (
        bool(facts)
        and all(block.kind == "prose" for block in blocks(addition))
        and all(map(FactIndex(facts_of(body)).says, facts))
    )


def _edited_fields(given: Document, old: Document) -> dict[str, object]:
    """Return what a rewrite of a whole file changes in its front matter, but for provenance and lifecycle."""
    before = old.fields()[0]
    return {
        name: value
        for name, value in given.fields()[0].items()
        if name not in BOOKKEEPING and value != before.get(name)
    }


def _fields(draft: Draft, operation: Operation, entry: Entry, text: str) -> dict[str, object]:
    """Return the fields that an operation sets. `text` is the new body, if there is one."""
    store = draft.tree.store
    fields: dict[str, object] = {"title": operation.title, "summary": operation.summary, "tags": operation.tags}
    fields = {name: value or None for name, value in fields.items() if value is not None}
    if operation.relations is not None:
        kinds: defaultdict[str, list[str]] = defaultdict(list)
        for relation in entry.relations:
            kinds[relation.kind].append(relation.ref)
        kinds |= {kind: list(map(checked_ref, refs)) for kind, refs in operation.relations.items()}
        fields["relations"] = {kind: refs for kind, refs in kinds.items() if refs and kind != MENTIONS} or None
        fields |= {"related": None} if "related" in operation.relations else {}
    wary = draft.author.is_model and not entry.private
    cited = {item.ref for item in entry.sources}
    said = operation.append or operation.text or entry.text
    refs = dict.fromkeys(in_full(store, ref) for ref in operation.sources or ())
    if new := [_citation(store, draft.scope, ref, said) for ref in refs if ref not in cited]:
        fields["sources"] = More(msgspec.to_builtins([_discreet(one, said) if wary else one for one in new]))
    files = cited_files(store, operation.files or (), said if text else "")
    if files or operation.files is not None:
        fields["files"] = (files if operation.files is not None else entry.files | files) or None
    return fields


def _since(entry: Entry, fact: Fact) -> str:
    return next((old.until for old in reversed(entry.superseded) if old.by == fact.text), entry.created)


def _restated(line: str, changed: list[tuple[Fact, Fact]]) -> str:
    stated = Fact(line.removesuffix("…"))
    for old, new in changed:
        if stated.is_extended_by(old) and not stated.is_extended_by(new):
            return clip(new.text.rstrip("."), max(len(line), TITLE_LENGTH))
    return line


def _citation(store: Store, scope: Scope, ref: str, text: str) -> Citation:
    """Cite a step, with its line that is nearest to the text. A file or an address is taken as given."""
    run, shaped = run_of(ref), _IN_A_TRACE.fullmatch(ref)
    if not store.runs.exists(run) and (not shaped or _FILE_LINE.search(ref)):
        return Citation(ref)
    if shaped and shaped[1]:
        raise ClewError(f"{ref} is Clew's own {shaped[1]}, which is no evidence; cite the step that it quotes")
    records = store.runs.read(run).records if scope.sees(store, ref) else ()
    if (step := next((one for one in records if isinstance(one, Step) and one.ref == ref), None)) is None:
        raise ClewError(f"there is no step {ref} to cite")
    wanted = set(terms(text))
    # An old trace may be masked less, and the quotation may be shared.
    from clew.ledger.speakers import readable  # slow to load, and only a citation needs it

    best = max(lines(mask(readable(step))), key=lambda line: len(wanted.intersection(terms(line))), default="")
    return Citation(ref, clip(squeeze(best), QUOTE_LENGTH))


def _discreet(cited: Citation, text: str) -> Citation:
    """Keep only the part of a quotation that the text repeats, for a shared entry that no person has read."""
    clauses = (clause.strip() for clause in re.split(r"(?<=[.,;!?]) | (?=and |but )", cited.quote))
    repeated = (one for one in clauses if terms(one) and support(one, text).share >= REPEATED)
    return Citation(cited.ref, " … ".join(repeated))


def cited_files(store: Store, given: Iterable[str], text: str) -> dict[str, str]:
    """Return the digest of each file that is given, or that the text names and the project has."""
    named = {path: digest for path in sorted(names(text)) if "." in path and (digest := file_digest(store, path))}
    cited = dict(list(named.items())[:FILES_CITED])
    for path in given:
        if not (digest := file_digest(store, path)):
            raise ClewError(f"{path!r} is not a file of the project in {store.home.parent}")
        cited[path] = digest
    return cited


def file_digest(store: Store, path: str) -> str | None:
    """Return the digest of a file inside the project, whatever its line endings; None for anything else."""
    project = store.home.parent
    try:
        file = (project / path).resolve()
        if Path(path).is_absolute() or not file.is_relative_to(project) or file.is_relative_to(store.home):
            return None
        small = file.is_file() and file.stat().st_size <= LARGEST_CITED
        return version_of(file.read_bytes().replace(b"\r\n", b"\n")) if small else None
    except (OSError, ValueError, RuntimeError):
        return None
