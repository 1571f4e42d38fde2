"""A language model curates: it proposes operations, sees each result, and nothing is written until it is done."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import structs
from msgspec.structs import replace

from clew.curation.chat_logs import is_chat_log
from clew.curation.filing import similar, topic_for
from clew.curation.grounding import sources_of
from clew.curation.material import Piece, parts
from clew.curation.revising import revising
from clew.errors import BadOutput, ClewError, ModelUnavailable, OverBudget
from clew.library.browsing import browse
from clew.library.entry import Entry
from clew.library.facts import Facts, facts_of
from clew.library.library import Library
from clew.library.operations import Author, Batch, Operation, Result, on_behalf
from clew.library.paths import checked_path, is_markdown
from clew.llm.model import Llm
from clew.llm.prompts import read_prompt
from clew.recall.entries.search import EntrySearch
from clew.words import clip, quote

ROUNDS = 3  # for each part: to propose, to mend what failed, and to add what was missed
MOST_PARTS = 60  # of one material, which bounds the calls
MOST_OPERATIONS = 12  # in one reply
REPLY_TOKENS = 2500
ROUND_SECONDS = 300  # a small model on a CPU writes a few tokens a second
ENTRIES_SHOWN, ENTRY_LENGTH, FOLDERS_SHOWN = 4, 700, 30


@dataclass(frozen=True)
class Proposed:
    text: str  # first, since a model chooses the rest better once it has said what it keeps
    op: Literal["add", "update", "merge", "move", "delete"]
    path: str
    reason: str
    replaces: str = ""
    to: str = ""


@dataclass(frozen=True)
class Reply:
    operations: list[Proposed]


class Curator:
    """For one material."""

    def __init__(self, library: Library, entries: EntrySearch, llm: Llm, *, private: bool) -> None:
        self._library, self._entries, self._llm = library, entries, llm.on_behalf(library.scope.user)
        self._author = on_behalf(Author(llm.name, is_model=True, private=private), library.scope.user)
        self._safe: list[Operation] = []
        self._doubtful: list[Operation] = []
        self._idle: list[Result] = []  # what failed, or would change nothing

    def curate(self, pieces: Sequence[Piece]) -> Batch:
        """What is safe goes in as one batch. Each operation that needs a person waits on its own."""
        every, read = parts(pieces), 0
        if not every:
            raise ClewError("there is nothing to curate: the material is empty")
        if is_chat_log("\n\n".join(piece.text for piece in pieces), pieces[0].source):
            self._author = structs.replace(self._author, private=True)
        for read, part in enumerate(every[:MOST_PARTS], 1):
            before = self._safe[:], self._doubtful[:]
            try:
                self._read(part)
            except (BadOutput, ModelUnavailable, OverBudget) as error:
                self._safe, self._doubtful = before
                self._idle.append(Result("curate", f"part {read} of {len(every)}", "failed", str(error)))
                if not isinstance(error, BadOutput):
                    break
        if read < len(every):
            rest = f"{len(every) - read} of {len(every)} parts were not read"
            self._idle.append(Result("curate", every[read][0].source, "skipped", rest))
        written = self._library.apply(self._safe, self._author)
        waiting = [self._library.apply([operation], self._author).results[0] for operation in self._doubtful]
        return Batch([*written.results, *waiting, *dict.fromkeys(self._idle)], written.id)

    def _read(self, part: list[Piece]) -> None:
        text = " ".join(piece.text for piece in part)
        related = [entry for entry, _ in similar(self._entries, self._author, text, ENTRIES_SHOWN)]
        seen: dict[Proposed, Result] = {}
        for _ in range(ROUNDS):
            task = self._task(part, related, seen)
            reply = self._llm.complete(
                "curate",
                read_prompt(__package__, "curator"),
                task,
                Reply,
                seconds=ROUND_SECONDS,
                max_tokens=REPLY_TOKENS,
            )
            new = [proposed for proposed in dict.fromkeys(reply.operations) if proposed not in seen][:MOST_OPERATIONS]
            if not new:
                return
            for proposed in new:
                seen[proposed] = self._try(proposed, part, related)

    def _try(self, proposed: Proposed, part: list[Piece], related: list[Entry]) -> Result:
        doubts: list[str] = []
        try:
            operation = _operation(proposed)
            if said := operation.append or operation.text:
                operation = replace(operation, sources=sources_of(said, part, related) or None)
            if said and not operation.replaces:  # a fact that it adds may be known, or the new value of one that is
                named = [entry for entry in related if operation.op == "add" or entry.ref == operation.path]
                revisions = revising(named, replace(operation, text=said, append=None))
                operation = revisions[0] if len(revisions) == 1 else operation
            if not operation.replaces and said and self._is_known(said, related):
                result = Result(operation.op, operation.path, "unchanged", "the library says that already")
            else:
                results, doubts, _ = self._library.rehearse([*self._safe, operation], self._author)
                result = results[-1]
        except ClewError as error:
            result = Result(proposed.op, clip(proposed.path, 100), "failed", str(error))
        if result.status in ("failed", "skipped", "unchanged"):
            self._idle.append(result)
            return result
        (self._doubtful if doubts else self._safe).append(operation)
        return replace(result, status="waiting", detail="a person will review it") if doubts else result

    def _is_known(self, text: str, related: list[Entry]) -> bool:
        planned = (operation.append or operation.text or "" for operation in self._safe + self._doubtful)
        known = Facts(facts_of("\n\n".join([*(entry.text for entry in related), *planned])))
        return all(map(known.says, facts_of(text)))

    def _task(self, part: list[Piece], related: list[Entry], seen: dict[Proposed, Result]) -> str:
        topics = [topic for domain in browse(self._library).levels for topic in domain.levels]
        topics = [one for one in topics if self._author.private or not all(entry.private for entry in one.all())]
        folders = [topic.path for topic in sorted(topics, key=lambda topic: -topic.count)]
        folders = [operation.path for operation in self._safe if operation.op == "add"] + folders
        sections = {
            "Folders": list(dict.fromkeys(folders))[:FOLDERS_SHOWN],
            "Entries": [f"{entry.ref}\n{quote(clip(entry.text, ENTRY_LENGTH))}" for entry in related],
            "Material": [piece.shown for piece in part],
            "Your operations so far, with their results. Mend those that failed, and repeat none": [
                f"- {one.op} {one.path} {clip(one.text, 200)!r}: {result}" for one, result in seen.items()
            ],
        }
        return "\n\n".join("\n".join([f"## {name}", *lines]) for name, lines in sections.items() if lines)


def _operation(proposed: Proposed) -> Operation:
    """Small models fill in needless fields, open paths with a slash, and update a folder. What they mean is plain."""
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
