"""Secrets that masking would hide today, where a person or an earlier release left them. None is ever shown."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

import msgspec

from clew.library.document import decode
from clew.library.entry import SIZE_LIMIT, read_entry
from clew.library.tree import Tree
from clew.store.diagnosis import Diagnosis, fault, warning
from clew.store.files.log import Unreadable, decode_record, open_trace
from clew.store.git import PRIVATE, listed
from clew.store.secrets.masking import mask
from clew.store.step import Call, Media, Step
from clew.store.store import Store

REFS_NAMED = 10
_FORGET = "run `clew forget` on each; if it may have been seen, replace the secret itself too"


def check(store: Store) -> Iterator[Diagnosis]:
    yield from _shared(store)
    tree, private = Tree(store), []
    for place in sorted(place for place, _ in tree.walk()):
        if (name := mask(place.ref)) != place.ref:
            mend = "rename the file; if it was committed, replace the secret itself too"
            yield fault("secret-name", tree.roots[place.private] / name, "its name seems to hold a secret", mend)
        if place.private:  # one that a person wrote, and keeps private, is their own affair
            entry = read_entry(place.ref, tree.read(place) or b"", private=True)
            private += [name] * bool(entry.author and mask(entry.text) != entry.text)
    steps = [ref for file in store.trace_files() for ref in _steps_with_secrets(file)]
    for folder, refs in ((tree.roots[True], private), (store.runs, steps)):
        if refs:
            named = ", ".join(refs[:REFS_NAMED]) + f" and {len(refs) - REFS_NAMED:,} more" * (len(refs) > REFS_NAMED)
            yield warning("stored-secret", folder, f"what seems to be a secret was stored unmasked in {named}", _FORGET)


def _shared(store: Store) -> Iterator[Diagnosis]:
    """Outside a repository, the shared entries are what git would see."""
    if (seen := listed(store.home, "--cached", "--others")) is None:
        seen = [f"library/{place.ref}" for place, _ in Tree(store).walk() if not place.private]
    for path in sorted({store.home / name for name in seen if name.partition("/")[0] not in PRIVATE}):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                text = decode(file.read(SIZE_LIMIT)).text
            if (masked := mask(text)) != text:
                pairs = enumerate(zip_longest(text.split("\n"), masked.split("\n")), 1)
                line = next(number for number, (before, after) in pairs if before != after)
                mend = "take it out of the file; if it was committed, replace the secret itself too"
                shown = store.home / mask(path.relative_to(store.home).as_posix())
                yield fault("secret", shown, f"line {line} seems to hold a secret, and the file is shared", mend)


def _steps_with_secrets(file: Path) -> Iterator[str]:
    """The check of the traces reports a file or a line that cannot be read."""
    with suppress(OSError, Unreadable), open_trace(file)[0] as lines:
        lines.seek(0)
        for line in lines:
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                if isinstance(step := decode_record(line), Step) and _holds_secret(step):
                    yield mask(step.ref)


def _holds_secret(step: Step) -> bool:
    texts = (
        part.arguments if isinstance(part, Call) else part.text for part in step.parts if not isinstance(part, Media)
    )
    return any(mask(text) != text for text in texts)
