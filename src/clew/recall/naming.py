"""Finding the refs of entries in a text."""

import re
from collections.abc import Iterator

from clew.trace.refs import Mention

_LINES = r"(?:#L(\d{1,9})(?:-L?(\d{1,9}))?)?"
_ENCLOSED = re.compile(rf"[\[`]([^\[\]`\n]{{1,400}}?\.md){_LINES}[\]`]")  # where it may have spaces
_BARE = re.compile(rf"(?<![\w./-])(\w[\w./-]{{0,400}}\.md)(?![\w/-]|\.\w){_LINES}")


def entry_mentions(text: str) -> Iterator[Mention]:
    """Whatever is shaped like an entry's ref. Most will be other files."""
    for ref, first, last in (*_ENCLOSED.findall(text), *_BARE.findall(text)) if ".md" in text else ():
        yield Mention(ref, (int(first), int(last or first)) if first else None)
