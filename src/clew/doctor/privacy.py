"""What git and other users can see."""

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from clew.doctor.finding import Finding, fault, warning
from clew.library.document import decode
from clew.library.entry import SIZE_LIMIT
from clew.library.tree import Tree
from clew.trace.hiding import PRIVATE
from clew.trace.masking import mask
from clew.trace.repository import listed
from clew.trace.store import Store


def check(store: Store) -> Iterator[Finding]:
    for root in dict.fromkeys((store.home, store.main)):
        for name, count in _private(listed(root, "--cached")).items():
            mend = f"run `git rm -r --cached {name}` in {root}; what was committed stays in git's history"
            yield fault("in-git", root / name, f"it is private, and git tracks it (files: {count:,})", mend)
        for name in _private(listed(root, "--others")):
            mend = f"add the line /{name} to {root / '.gitignore'}"
            yield fault("in-git", root / name, "it is private, and git does not ignore it", mend)
    yield from _secrets(store)
    if sys.platform != "win32" and store.private.exists() and store.private.stat().st_mode & 0o011:
        for path in filter(_is_open, (store.private / name for name in PRIVATE)):
            yield warning("open-to-others", path, "it is private, and other users can read it", "run `chmod go=` on it")


def _secrets(store: Store) -> Iterator[Finding]:
    """The secret itself is never shown. Outside a repository, the shared entries are what git would see."""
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
                yield fault("secret", path, f"line {line} seems to hold a secret, and the file is shared", mend)


def _private(names: list[str] | None) -> Counter[str]:
    tops = (name.partition("/")[0] for name in names or () if not name.endswith("/.gitignore"))
    return Counter(top for top in tops if top in PRIVATE)


def _is_open(path: Path) -> bool:
    return path.exists() and bool(path.stat().st_mode & 0o044)
