"""What is kept about the work: the library's journal, waiting proposals, and records of requests to models."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from clew.library.document import decode
from clew.library.entry import Entry, read_entry
from clew.library.journal import BatchRecord, Journal, Proposal
from clew.library.refs import is_overview
from clew.models.calls import blank_calls, read_calls, strings
from clew.store.store import Store
from clew.upkeep.forget.loss import Loss


def earlier_versions(journal: Journal, refs: set[str], ids: set[str]) -> Iterator[Entry]:
    """What the journal has of these entries, newest first, under any name that they had or that was merged in."""
    refs = set(refs)
    for record in journal.records():
        refs |= {result.was for result in record.results if result.was and result.ref in refs}
        for file in record.files:
            if file.before is not None and (file.place.ref in refs or not is_overview(file.place.ref)):
                entry = read_entry(file.place.ref, file.before, private=file.place.private)
                if entry.ref in refs or entry.id in ids:
                    yield entry


def journaled(store: Store) -> Iterator[Entry]:
    """Every version of an entry that a batch of any worktree has replaced."""
    for file in _files(store, "journal"):
        with suppress(msgspec.DecodeError, OSError):
            for old in msgspec.json.decode(file.read_bytes(), type=BatchRecord).files:
                yield read_entry(old.place.ref, old.before or b"", private=old.place.private)


def batches(store: Store, loss: Loss) -> list[Path]:
    """Those of every worktree that hold something of the loss. Half a batch could not be undone, so all of it goes."""
    return [file for file in _files(store, "journal") if file.name != "open.json" and loss.is_in(_batch_text(file))]


def proposals(store: Store, loss: Loss) -> list[Path]:
    return [file for file in _files(store, "review") if _is_by(loss.user, file) or loss.is_in(_text(file))]


def calls(store: Store, loss: Loss, *, dry_run: bool) -> int:
    texts = {text for call in read_calls(store) for text in strings([call.reason, call.prompt, call.reply])}
    quoting = list(filter(loss.is_copied_in, texts))
    return blank_calls(store, quoting, user=loss.user, dry_run=dry_run) if quoting or loss.user else 0


def _files(store: Store, folder: str) -> list[Path]:
    return sorted((store.private / folder).glob("*/*"), key=lambda file: (len(file.name), file))


def _is_by(user: str, proposal: Path) -> bool:
    with suppress(msgspec.DecodeError, OSError):
        return bool(user) and msgspec.json.decode(proposal.read_bytes(), type=Proposal).author.user == user
    return False


def _batch_text(file: Path) -> str:
    try:
        record = msgspec.json.decode(file.read_bytes(), type=BatchRecord)
    except (msgspec.DecodeError, OSError):
        return _text(file)
    files = (f"{replaced.place.ref}\n{decode(replaced.before or b'').text}" for replaced in record.files)
    return "\n".join([*record.reasons, *map(str, record.results), *files])


def _text(file: Path) -> str:
    data = b""
    with suppress(msgspec.DecodeError, UnicodeError, FileNotFoundError):
        data = file.read_bytes()
        return "\n".join(strings(msgspec.json.decode(data)))
    return data.decode(errors="replace")
