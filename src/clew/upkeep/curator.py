"""A language model files what matters in a run, a file or a text.

It proposes operations and sees the result of each, and nothing is written until it is done.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from clew.decoding import decoded
from clew.errors import BadOutput, ClewError, ModelUnavailable, OverBudget
from clew.ledger.chats import is_chat_log
from clew.ledger.grounding import support
from clew.ledger.reading import read_steps
from clew.ledger.speakers import PASTED, attributed, evidence, is_preamble
from clew.library.display import browse
from clew.library.entry import SIZE_LIMIT, Entry
from clew.library.facts import FactIndex, facts_of
from clew.library.operations import Author, Batch, Operation, Result, on_behalf
from clew.library.refs import checked_path, is_markdown
from clew.models.llm import Llm, read_prompt
from clew.recall.entries.search import EntrySearch
from clew.store.overview import in_full, records_of
from clew.store.secrets.masking import mask
from clew.store.step import PROMPT_ROLES
from clew.store.store import Store
from clew.store.trace import Trace
from clew.upkeep.remember import revising, similar, topic_for
from clew.words import clip, quote, terms

PART_LENGTH = 5000  # characters; with the prompt, related entries and a reply, that fits a window of 4,096 tokens
RESULT_LENGTH = 300  # characters of a tool's output; what matters in it, the agent mostly says again
ROUNDS = 3  # for each part: to propose, to fix what failed, and to add what was missed
MOST_PARTS = 60  # of one material, which bounds the calls
MOST_OPERATIONS = 12  # in one reply
REPLY_TOKENS = 2500
ROUND_SECONDS = 300  # a small model on a CPU writes a few tokens a second
ENTRIES_SHOWN, ENTRY_LENGTH, FOLDERS_SHOWN = 4, 700, 30
GROUNDED = 0.6  # of a fact's terms, that the material must hold; the rest may be the model's own wording
FEWEST_TERMS = 3  # of a text that states something
_SPEAKERS = {"user": "the user", "pasted": PASTED, "agent": "the agent", "tool": "a tool"}
_PLEASANTRIES = frozenset(
    terms("hi hello hey morning thanks cheers sorry bye later soon talk see looks sounds good great nice fine")
)


class Snippet(NamedTuple):
    source: str  # a step's ref or a file's path; empty for a text
    speaker: str
    text: str

    @property
    def shown(self) -> str:
        return (f"From {self.speaker}:\n" if self.speaker else "") + quote(self.text)


@dataclass(frozen=True)
class Proposed:
    text: str  # first, since a model chooses the rest better once it has said what it keeps
    op: Literal["add", "update", "merge", "move", "delete"]
    path: str
    reason: str
    replaces: str = ""
    to: str = ""


@dataclass(frozen=True)
class Operations:
    operations: list[Proposed]


def read_material(
    store: Store, text: str | None, file: str | os.PathLike[str] | None, run: str | None
) -> list[Snippet]:
    source = ""
    match text, file, run:
        case None, None, str():
            return list(_of_run(store, in_full(store, run)))
        case None, str() | os.PathLike(), None:
            text, whole, project = _read(Path(file)), Path(file).resolve(), store.home.parent
            # An entry is shared, and this machine's folders are not.
            source = whole.relative_to(project).as_posix() if whole.is_relative_to(project) else Path(file).name
        case str(), None, None:
            pass
        case _:
            raise ClewError("give one thing to curate: a text, a file or a run")
    if len(text) > SIZE_LIMIT:
        raise ClewError(f"{source or 'the text'} is over {SIZE_LIMIT:,} characters; curate it in parts")
    return [Snippet(source, "", piece) for piece in _split(mask(evidence(text)))]


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            text = decoded(file.read(4 * SIZE_LIMIT + 4)).text
    except OSError as error:
        raise ClewError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise ClewError(f"{path} is not text")
    return text.replace("\r\n", "\n")


def _of_run(store: Store, run: str) -> Iterator[Snippet]:
    (trace := Trace(store, run)).take(records_of(store, run))
    steps = (step for step in trace.order if step.ref not in trace.abandoned and step.role not in PROMPT_ROLES)
    for step, *_, calls, attempt in read_steps(steps):
        for speaker, said in attributed(step):
            if speaker == "tool":
                said = clip((attempt and attempt.outcome.reason) or said.strip(), RESULT_LENGTH)
            elif is_preamble(step.text):
                continue
            said = "\n".join([said, *(action.description for action, _ in calls if step.calls)])
            yield from (Snippet(step.ref, _SPEAKERS[speaker], text) for text in _split(said))


def _split(text: str) -> Iterator[str]:
    text, start, most = text.strip(), 0, PART_LENGTH * 9 // 10
    while start < len(text):
        ends = (text.rfind(gap, start + most // 2, start + most) for gap in ("\n\n", "\n", ". ", " "))
        end = len(text) if len(text) - start <= most else next((end + 1 for end in ends if end > 0), start + most)
        yield text[start:end].strip()
        start = end


class Curator:
    """Curates one material, in the library that `entries` searches."""

    def __init__(self, entries: EntrySearch, llm: Llm, *, private: bool) -> None:
        self._library, self._entries, self._llm = entries.library, entries, llm.on_behalf(entries.library.scope.user)
        self._author = on_behalf(Author(llm.name, is_model=True, private=private), entries.library.scope.user)
        self._safe: list[Operation] = []
        self._doubtful: list[Operation] = []
        self._idle: list[Result] = []  # what failed, or would change nothing

    def curate(self, material: Sequence[Snippet]) -> Batch:
        """Write what is safe as one batch. Each operation that needs a person waits on its own."""
        if not material:
            raise ClewError("there is nothing to curate: the material is empty")
        if is_chat_log("\n\n".join(snippet.text for snippet in material), material[0].source):
            self._author = replace(self._author, private=True)
        parts, read = [[material[0]]], 0
        for snippet in material[1:]:
            if sum(len(one.shown) for one in (*parts[-1], snippet)) > PART_LENGTH:
                parts.append([])
            parts[-1].append(snippet)
        for read, part in enumerate(parts[:MOST_PARTS], 1):
            before = self._safe[:], self._doubtful[:]
            try:
                self._read(part)
            except (BadOutput, ModelUnavailable, OverBudget) as error:
                self._safe, self._doubtful = before
                self._idle.append(Result("curate", f"part {read} of {len(parts)}", "failed", str(error)))
                if not isinstance(error, BadOutput):
                    break
        if read < len(parts):
            rest = f"{len(parts) - read} of {len(parts)} parts were not read"
            self._idle.append(Result("curate", parts[read][0].source, "skipped", rest))
        written = self._library.apply(self._safe, self._author)
        waiting = [self._library.apply([operation], self._author).results[0] for operation in self._doubtful]
        return Batch([*written.results, *waiting, *dict.fromkeys(self._idle)], written.id)

    def _read(self, part: list[Snippet]) -> None:
        text = " ".join(snippet.text for snippet in part)
        related = [entry for entry, _ in similar(self._entries, self._author, text, ENTRIES_SHOWN)]
        seen: dict[Proposed, Result] = {}
        for _ in range(ROUNDS):
            asked = read_prompt(__package__, "curator"), self._question(part, related, seen)
            reply = self._llm.complete("curate", *asked, Operations, seconds=ROUND_SECONDS, max_tokens=REPLY_TOKENS)
            new = [proposed for proposed in dict.fromkeys(reply.operations) if proposed not in seen][:MOST_OPERATIONS]
            if not new:
                return
            for proposed in new:
                try:
                    seen[proposed] = result = self._try(_operation(proposed), part, related)
                except ClewError as error:
                    seen[proposed] = result = Result(proposed.op, clip(proposed.path, 100), "failed", str(error))
                self._idle += [result] * (result.status in ("failed", "skipped", "unchanged"))

    def _try(self, operation: Operation, part: list[Snippet], related: list[Entry]) -> Result:
        if said := operation.append or operation.text:
            operation = replace(operation, sources=_sources_of(said, part, related) or None)
        if said and not operation.replaces:  # a fact that it adds may be known, or the new value of one that is
            named = [entry for entry in related if operation.op == "add" or entry.ref == operation.path]
            revisions = revising(named, replace(operation, text=said, append=None))
            operation = revisions[0] if len(revisions) == 1 else operation
            planned = (one.append or one.text or "" for one in self._safe + self._doubtful)
            known = FactIndex(facts_of("\n\n".join([*(entry.text for entry in related), *planned])))
            if not operation.replaces and all(map(known.says, facts_of(said))):
                return Result(operation.op, operation.path, "unchanged", "the library says that already")
        (*_, result), doubts, _ = self._library.rehearse([*self._safe, operation], self._author)
        if result.status in ("failed", "skipped", "unchanged"):
            return result
        (self._doubtful if doubts else self._safe).append(operation)
        return replace(result, status="waiting", detail="a person will review it") if doubts else result

    def _question(self, part: list[Snippet], related: list[Entry], seen: dict[Proposed, Result]) -> str:
        topics = [topic for domain in browse(self._library).levels for topic in domain.levels]
        topics = [one for one in topics if self._author.private or not all(entry.private for entry in one.all())]
        folders = [topic.path for topic in sorted(topics, key=lambda topic: -topic.count)]
        folders = [operation.path for operation in self._safe if operation.op == "add"] + folders
        sections = {
            "Folders": list(dict.fromkeys(folders))[:FOLDERS_SHOWN],
            "Entries": [f"{entry.ref}\n{quote(clip(entry.text, ENTRY_LENGTH))}" for entry in related],
            "Material": [snippet.shown for snippet in part],
            "Your operations so far, with their results. Mend those that failed, and repeat none": [
                f"- {one.op} {one.path} {clip(one.text, 200)!r}: {result}" for one, result in seen.items()
            ],
        }
        return "\n\n".join("\n".join([f"## {name}", *lines]) for name, lines in sections.items() if lines)


def _operation(proposed: Proposed) -> Operation:
    # Small models fill in needless fields, open paths with a slash, and update a folder. What they mean is plain.
    bare = Operation(proposed.op, proposed.path.strip(" /"), proposed.reason.strip() or "no reason was given")
    match "add" if proposed.op == "update" and not is_markdown(bare.path) else proposed.op:
        case "add":
            return replace(bare, op="add", path=topic_for(checked_path(bare.path)), text=proposed.text)
        case "update" if proposed.replaces.strip():
            return replace(bare, replaces=proposed.replaces, text=proposed.text)
        case "update":
            return replace(bare, append=proposed.text)
        case "merge" | "move":
            return replace(bare, to=proposed.to.strip(" /"))
    return bare


def _sources_of(text: str, material: Sequence[Snippet], related: Sequence[Entry]) -> list[str]:
    """Return the source of each fact in a text, and refuse a fact that has none."""
    if len(set(terms(text)) - _PLEASANTRIES) < FEWEST_TERMS:
        raise ClewError(f"{clip(text, 80)!r} states nothing; write a whole sentence")
    said, sources = [(snippet.source, f"{snippet.speaker} {snippet.text}") for snippet in material], []
    for fact in facts_of(text):
        found = support(fact.text, "\n".join([*(entry.text for entry in related), *(words for _, words in said)]))
        if found.invented:
            raise ClewError(f"the material does not mention {found.invented[0]!r}; copy names and numbers exactly")
        if found.share < GROUNDED:
            raise ClewError(f"the material does not say {clip(fact.text, 80)!r}; keep to its words")
        sources.append(max(said, key=lambda pair: len(found.held.intersection(terms(pair[1]))))[0])
    return list(filter(None, dict.fromkeys(sources)))
