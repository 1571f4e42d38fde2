"""Batches that wait for a person."""

import re
from pathlib import Path

import msgspec

from clew.errors import ClewError
from clew.library.operations import Author, Operation
from clew.library.tree import Tree
from clew.trace.history import digest
from clew.trace.replacing import write_whole


class Proposal(msgspec.Struct, frozen=True):
    """Its fields are a stored format: add to them, and never rename one."""

    id: str
    time: str
    author: Author
    operations: list[Operation]
    doubts: list[str]  # why it waits, which is what a person approves


class Queue:
    """Whoever changes it holds the library's lock."""

    def __init__(self, tree: Tree) -> None:
        self._store = tree.store
        self._folder = tree.store.private / "review" / tree.store.checkout

    def add(self, author: Author, operations: list[Operation], doubts: list[str], time: str) -> str:
        """A batch that is proposed twice waits once."""
        id = "r" + digest(author.user + msgspec.json.encode(operations).decode())[:6].lower()
        self._store.private_folder("review")
        self._folder.mkdir(exist_ok=True)
        self.put(Proposal(id, time, author, operations, doubts))
        return id

    def put(self, proposal: Proposal) -> None:
        write_whole(self.path(proposal.id), msgspec.json.format(msgspec.json.encode(proposal)))

    def all(self) -> list[Proposal]:
        """Oldest first."""
        return sorted(
            (self.get(file.stem) for file in self._folder.glob("r*.json")), key=lambda one: (one.time, one.id)
        )

    def get(self, id: str) -> Proposal:
        path = self.path(id)
        try:
            return msgspec.json.decode(path.read_bytes(), type=Proposal)
        except msgspec.DecodeError as error:
            raise ClewError(f"{path} cannot be read ({error}); `clew review reject {id}` removes it") from error

    def remove(self, id: str) -> None:
        self.path(id).unlink(missing_ok=True)

    def path(self, id: str) -> Path:
        return self._folder / f"{id}.json"

    def check(self, id: str) -> None:
        if not re.fullmatch(r"r[\w-]{6}", id) or not self.path(id).exists():
            raise ClewError(f"nothing waits under the id {id!r}; `clew review` lists what does")
