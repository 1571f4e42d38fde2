"""Bringing the listing up to the files. Only those that have changed are read."""

import logging
import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from clew.errors import ClewError
from clew.library import watch
from clew.library.draft import showing
from clew.library.entry import Entry, read_entry, version_of
from clew.library.listing import Listing
from clew.library.paths import is_overview, numbered
from clew.library.tree import INSTEAD, UNFOLLOWED, Place, Tree
from clew.trace.masking import mask, mask_json

SETTLED_SECONDS = 2  # the coarsest of file clocks: a younger file may change again and keep its stamp
logger = logging.getLogger("clew")


class Scanner:
    def __init__(self, tree: Tree, listing: Listing) -> None:
        self.watch = watch.Watch(tree)
        self._tree = tree
        self._listing = listing
        self._links: set[Path] = set()

    def suspects(self) -> set[Place]:
        """The files that may differ from the listing."""
        if (touched := self.watch.changed()) is not None:
            return touched
        known = self._listing.stamps()
        self.watch.begin(len(known))
        files = self._tree.walk(self.watch.add, self._tell_link)
        differing = {place for place, status in files if known.pop(place, None) != _stamp(status)}
        return differing | known.keys()

    def take_in(self, places: Collection[Place]) -> None:
        """The caller holds the library's lock, so that no batch is seen in part."""
        with self._listing.db:
            for ref in sorted({place.ref for place in places}):
                self._take_in(ref)

    def _tell_link(self, link: Path) -> None:
        if link not in self._links:
            self._links.add(link)
            logger.warning("%s is not read: %s; %s", link, UNFOLLOWED, INSTEAD)

    def _take_in(self, ref: str) -> None:
        shared, own = self._read(Place(ref, False)), self._read(Place(ref, True))
        if shared is not None and own is not None and not is_overview(ref):
            self._make_way(ref)
        private = showing(ref, shared, own) == Place(ref, True)
        data = own if private else shared
        version = None if data is None else f"{version_of(data)} {private}"
        if version != self._listing.version(ref):
            self._listing.put(ref, version, None if data is None else _masked(read_entry(ref, data, private=private)))

    def _read(self, place: Place) -> bytes | None:
        status = data = None
        try:
            with suppress(FileNotFoundError, NotADirectoryError, ClewError):
                status = self._tree.path(place).stat()
                data = self._tree.read(place)
        except OSError as error:
            logger.warning("%s is left out of the library: %s", error.filename, error.strerror)
        young = status is not None and abs(time.time() - status.st_mtime) < SETTLED_SECONDS
        self._listing.stamp(place, status and ("" if young else _stamp(status)))
        return data

    def _make_way(self, ref: str) -> None:
        """A pull has brought an entry to where a private one lies. Both are kept."""
        roots = self._tree.roots
        free = next(new for new in numbered(ref) if not any((root / new).exists() for root in roots.values()))
        (roots[True] / ref).rename(roots[True] / free)
        logger.warning("the library now has %s, so your private entry of that name is now %s", ref, free)
        self._listing.stamp(Place(ref, True), None)
        self._take_in(free)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"


def _masked(entry: Entry) -> Entry:
    """A person may write a secret into a file. It goes no further."""
    data = msgspec.json.encode(entry).decode()
    if mask(entry.text) == entry.text and mask(data) == data:
        return entry
    return msgspec.structs.replace(msgspec.convert(mask_json(msgspec.json.decode(data)), Entry), ref=entry.ref)
