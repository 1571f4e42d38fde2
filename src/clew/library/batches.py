"""Carrying out a batch of operations on a draft: all of them, or none."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from clew.errors import ClewError
from clew.library.draft import Draft
from clew.library.merging import merge
from clew.library.moving import delete, move
from clew.library.operations import Operation, Result, noting_masks, read_operation
from clew.library.paths import checked_ref, is_overview
from clew.library.writing import add, update, upsert
from clew.trace.masking import mask
from clew.trace.records import NOBODY

_DO = {"add": add, "update": update, "upsert": upsert, "merge": merge, "move": move, "delete": delete}


def carry_out(draft: Draft, given: Sequence[object]) -> tuple[list[Operation], list[Result]]:
    """The operations that could be read, and a result for each that was given. After a failure the draft is void."""
    operations, results = [], []
    for item in given:
        try:
            operations.append(operation := read_operation(item))
            _check_version(draft, operation)
            results.append(noting_masks(_DO[operation.op](draft, operation), item, operation))
        except ClewError as error:
            results.append(Result(_field(item, "op"), _field(item, "path"), "failed", str(error)))
    if has_failed(results):
        skipped = "another operation of the batch failed"
        return operations, [
            one if one.status == "failed" else replace(one, status="skipped", detail=skipped) for one in results
        ]
    if draft.author.private:
        shared = dict.fromkeys(change.place.ref for change in draft.changes() if not change.place.private)
        draft.doubts += [f"{ref} is shared, and the change comes from private material" for ref in shared]
    elif draft.author.user == NOBODY:
        changed = dict.fromkeys(change.place.ref for change in draft.changes() if not is_overview(change.place.ref))
        draft.doubts += [f"everyone would read {ref}, and it comes from a run with no user" for ref in changed]
    draft.doubts[:] = map(mask, draft.doubts)  # they quote files, in which a person may have written a secret
    return operations, [replace(result, detail=mask(result.detail)) for result in results]


def has_failed(results: Sequence[Result]) -> bool:
    return any(result.status == "failed" for result in results)


def _check_version(draft: Draft, operation: Operation) -> None:
    if operation.version is not None:
        entry = draft.entry(checked_ref(operation.path))
        if entry.version != operation.version:
            raise ClewError(f"{entry.ref} has changed since it was read; read it again")


def _field(item: object, name: str) -> str:
    value = item.get(name) if isinstance(item, dict) else getattr(item, name, None)
    with suppress(UnicodeError):
        if isinstance(value, str) and value.encode():
            return value[:200]
    return ""
