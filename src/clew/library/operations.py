"""What can be asked of the library, and what it answers."""

import getpass
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from clew.errors import ClewError
from clew.library.entry import SIZE_LIMIT
from clew.library.refs import KINDS
from clew.store.records import OWNER
from clew.store.secrets.masking import MASK, mask_together
from clew.store.users import user_folder
from clew.words import squeeze

MASKED = f"what looked like a secret was replaced by {MASK}; note where it is kept instead"

_Text = Annotated[str, Meta(max_length=SIZE_LIMIT)]
_Line = Annotated[str, Meta(max_length=1000)]
_Lines = Annotated[list[_Line], Meta(max_length=200)]
OperationStatus = Literal["added", "updated", "merged", "moved", "deleted", "unchanged", "waiting", "failed", "skipped"]


class Operation(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    op: Literal["add", "update", "upsert", "merge", "move", "delete"]
    path: _Line
    reason: _Line
    text: _Text | None = None  # the whole body, or with `replaces` what takes that passage's place
    replaces: _Text | None = None
    append: _Text | None = None
    to: _Line | None = None  # of a move or a merge
    title: _Line | None = None
    summary: _Line | None = None
    tags: _Lines | None = None
    relations: dict[_Line, _Lines] | None = None  # refs, by kind; each kind given is replaced
    sources: _Lines | None = None
    files: _Lines | None = None
    version: _Line | None = None  # of the entry as it was read; if it has changed since, the operation fails


class Author(Struct, frozen=True):
    name: str
    is_model: bool = False
    private: bool = False  # what it adds starts in `local/`, and its changes to shared entries wait for review
    user: str = OWNER  # for whom it writes

    @property
    def folder(self) -> str:
        """The folder of its user's entries; empty for the owner's, which go anywhere."""
        return user_folder(self.user)


class Result(Struct, frozen=True):
    op: str
    ref: str
    status: OperationStatus
    detail: str = ""
    was: str = ""  # the ref that a move or a merge took away
    masked: bool = False  # whether a secret in what was given is stored as `[masked]`

    def __str__(self) -> str:
        return f"{self.status} {self.ref}".strip() + (f": {self.detail}" if self.detail else "")


class Batch(Struct, frozen=True):
    results: list[Result]  # one for each operation
    id: str | None = None  # for `undo`, or for `review` if it waits; None if nothing was written

    @property
    def written(self) -> list[str]:
        """The refs of the entries that it changed."""
        idle = ("unchanged", "waiting", "failed", "skipped")
        return list(dict.fromkeys(result.ref for result in self.results if result.status not in idle))

    def __str__(self) -> str:
        return "\n".join([*map(str, self.results), *([] if self.written else ["Nothing was written."])])


def person(*, private: bool = False) -> Author:
    name = ""
    with suppress(OSError, KeyError):
        name = getpass.getuser()
    return Author(squeeze(name or "unknown"), private=private)


def on_behalf(author: Author, user: str) -> Author:
    """Return the author as it writes for a user, whose entries are always private."""
    return msgspec.structs.replace(author, user=user, private=author.private or bool(user_folder(user)))


def read_operation(given: object) -> Operation:
    """Return the operation checked, with secrets masked, and without Clew's own notes, which are no evidence."""
    from clew.ledger.speakers import evidence  # slow to load, and reading the library does not need it

    try:
        fields: dict[str, Any] = msgspec.to_builtins(msgspec.convert(msgspec.to_builtins(given), Operation))
        msgspec.json.encode(fields)
    except (msgspec.ValidationError, TypeError, UnicodeError, RecursionError) as error:
        raise ClewError(f"not an operation: {str(error).replace('$.', '')}") from None
    texts = {name: evidence(fields[name].replace("\r\n", "\n")) for name in ("text", "append") if name in fields}
    # The path of an entry that exists is on the disk already, and masked it would name nothing.
    existing = {"add": (), "upsert": (), "merge": ("path", "to")}.get(fields["op"], ("path",))
    kept = {name: fields[name] for name in existing if name in fields}
    operation = msgspec.convert(_masked(fields | texts) | kept, Operation)
    _check(operation, list(fields))
    return operation


def noting_masks(result: Result, given: object, operation: Operation) -> Result:
    """Return the result, which says so if `operation` lost a secret when it was read from `given`."""
    if str(operation).count(MASK) <= str(given).count(MASK):
        return result
    return msgspec.structs.replace(result, masked=True, detail="; ".join(filter(None, [result.detail, MASKED])))


def _masked(fields: dict[str, Any]) -> dict[str, Any]:
    """Mask secrets. A title or a path may be the name that shows a one-word text to be one."""
    text = fields.get("text") or fields.get("append") or ""
    labels = (fields.get("title", ""), re.sub(r"[-_/]", " ", fields["path"].removesuffix(".md")))
    return mask_together(fields, *(f"{label}: {text}" for label in labels if len(text.split()) == 1))


def _check(operation: Operation, given: Sequence[str]) -> None:
    if not operation.reason.strip():
        raise ClewError("the reason is empty; say why in a few words")
    if (operation.op in ("move", "merge")) != bool(operation.to):
        raise ClewError(f"{operation.op} {'takes no' if operation.to else 'needs'} `to`")
    unused = [name for name in given if name not in ("op", "path", "reason", "to", "version")]
    if operation.op in ("move", "delete") and unused:
        raise ClewError(f"{operation.op} takes no `{unused[0]}`; use update for that")
    if operation.replaces is not None and (operation.text is None or not operation.replaces.strip()):
        raise ClewError("`replaces` needs the passage to take out, and `text` what to put in its place")
    if unknown := [kind for kind in operation.relations or () if kind not in KINDS]:
        raise ClewError(f"there is no relation {unknown[0]!r}; use {', '.join(KINDS)}")
