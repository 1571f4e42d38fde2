"""The entries as they were last read, and bringing that up to the files. Only those that have changed are parsed.

Each process holds the listing in memory. A copy in the store's cache spares the next one from parsing every file.
"""

import logging
import os
import time
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from clew.errors import ClewError
from clew.library.entry import Entry, Relation, read_entry, version_of
from clew.library.refs import is_overview, slug
from clew.library.tree import INSTEAD, UNFOLLOWED, Place, Tree, TreeWatch, showing
from clew.store.interfaces import Cache
from clew.store.secrets.masking import mask, mask_json
from clew.store.users import Scope, folder_holding

SETTLED_SECONDS = 2  # the coarsest of file clocks: a younger file may change again and keep its stamp
SHARDS = 64  # documents that the copy is split over, so that one edit rewrites little of it
logger = logging.getLogger("clew")


class _Row(msgspec.Struct, frozen=True, array_like=True, gc=False):
    stamps: tuple[str | None, str | None]  # of the shared file and the private one; None where there is none
    version: str = ""  # empty if neither can be read
    folder: str = ""  # which says who may see it
    name: str = ""  # by which a link may mean it
    links: tuple[tuple[str, str, str], ...] = ()  # each one's kind, target and target's name
    entry: msgspec.Raw = msgspec.Raw(b"null")


_entries, _shards = msgspec.json.Decoder(Entry), msgspec.json.Decoder(dict[str, _Row])


class _Rows:
    """The rows that have an entry, by ref, with look-ups that are built when first wanted."""

    def __init__(self, by_ref: Mapping[str, _Row]) -> None:
        self.by_ref = by_ref

    @cached_property
    def refs(self) -> list[str]:
        return sorted(self.by_ref)

    @cached_property
    def mark(self) -> str:
        return version_of("".join(self.by_ref[ref].version for ref in self.refs).encode())

    @cached_property
    def named(self) -> Mapping[str, list[str]]:
        found = defaultdict(list)
        for ref, row in self.by_ref.items():
            found[row.name].append(ref)
        return found

    @cached_property
    def linking(self) -> Mapping[str, list[tuple[str, str, str]]]:
        """The source, kind and target of each link, by the target's name."""
        found = defaultdict(list)
        for ref, row in self.by_ref.items():
            for kind, target, name in row.links:
                found[name].append((ref, kind, target))
        return found


class Listing:
    """The entries at one moment. It never changes, so any thread may read it."""

    def __init__(self, rows: _Rows | None = None, folders: Collection[str] | None = None) -> None:
        self._rows, self._folders = rows or _Rows({}), folders

    def within(self, scope: Scope) -> "Listing":
        """Return a view that has only the entries which a caller may see."""
        if scope.folders is None:
            return self
        return Listing(self._rows, [one for one in scope.folders if self._folders is None or one in self._folders])

    @property
    def mark(self) -> str:
        """A digest of the whole library, which is the same in every process."""
        return self._rows.mark

    def versions(self) -> dict[str, str]:
        """Return a value for each entry's ref, which differs after any change to it."""
        return {ref: row.version for ref, row in self._rows.by_ref.items() if self._folders is None or self._has(ref)}

    def get(self, ref: str) -> Entry | None:
        return _entries.decode(self._rows.by_ref[ref].entry) if self._has(ref) else None

    def among(self, refs: Iterable[str]) -> list[Entry]:
        """Return the entries at those of these refs that have one, in the same order."""
        return list(filter(None, map(self.get, refs)))

    def under(self, folder: str = "") -> Iterator[Entry]:
        """Yield the entries and overviews at any depth of a folder, in order of ref."""
        refs = self._rows.refs
        inside = refs[bisect_left(refs, f"{folder}/") : bisect_left(refs, f"{folder}0")] if folder else refs
        return filter(None, map(self.get, inside))

    def resolve(self, target: str) -> str | None:
        """Return the ref that a link means: that very one, else the only one of that name, wherever it has moved."""
        found = [target] if self._has(target) else list(filter(self._has, self._rows.named.get(_name(target), ())))
        return found[0] if len(found) == 1 else None

    def backlinks(self, ref: str, only: str | None = None) -> list[Relation]:
        """Return the links to an entry: all of them, or `only` those of one kind."""
        links = sorted(self._rows.linking.get(_name(ref), ()), key=lambda link: link[0])
        wanted = (link for link in links if link[0] != ref and only in (None, link[1]) and self._has(link[0]))
        return list(dict.fromkeys(Relation(kind, source) for source, kind, to in wanted if self.resolve(to) == ref))

    def _has(self, ref: str) -> bool:
        row = self._rows.by_ref.get(ref)
        return row is not None and (self._folders is None or row.folder in self._folders)


class Scanner:
    """Keeps a listing up with the tree. Its caller keeps other threads out."""

    def __init__(self, tree: Tree) -> None:
        self.watch = TreeWatch(tree)
        self._tree, self._documents = tree, tree.store.documents
        self._space = f"{Cache.LISTING}/{tree.store.checkout}"
        self._listing: Listing | None = None
        self._links: set[Path] = set()

    @property
    def listing(self) -> Listing:
        if self._listing is None:
            rows = {ref: row for shard in self._shards for ref, row in shard.items() if row.version}
            self._listing = Listing(_Rows(rows))
        return self._listing

    def suspects(self) -> set[str]:
        """Return the refs whose files may differ from the listing."""
        if (touched := self.watch.changed()) is not None:
            return {place.ref for place in touched}
        rows = [item for shard in self._shards for item in shard.items()]
        known = {
            (ref, own): row.stamps[own] for ref, row in rows for own in (False, True) if row.stamps[own] is not None
        }
        self.watch.begin(len(known))
        files = self._tree.walk(self.watch.add, self._warn_of_link)
        differing = {place.ref for place, status in files if known.pop(place, None) != _stamp(status)}
        return differing | {ref for ref, _ in known}

    def take_in(self, refs: Collection[str]) -> None:
        """Read these files again. The caller holds the library's lock, so that no batch is seen in part."""
        for number in {number for ref in sorted(refs) for number in self._take_in(ref)}:
            data = msgspec.json.encode(shard := self._shards[number])
            with suppress(OSError):  # the next process parses them again
                self._documents.put(
                    self._space, str(number), version_of(data).encode() + b" " + data if shard else None
                )

    @cached_property
    def _shards(self) -> list[dict[str, _Row]]:
        """The copy in the cache, without any part that fails its checksum."""
        shards: list[dict[str, _Row]] = [{} for _ in range(SHARDS)]
        with suppress(OSError):
            for key in {*self._documents.keys(self._space)} & {*map(str, range(SHARDS))}:
                checksum, _, data = (self._documents.get(self._space, key) or b"").partition(b" ")
                if version_of(data).encode() == checksum:
                    shards[int(key)] = _shards.decode(data)
        return shards

    def _take_in(self, ref: str) -> Iterator[int]:
        """Bring a ref's row up to date, and yield the number of each shard that this changes."""
        (shared_stamp, shared), (own_stamp, own) = self._read(Place(ref, False)), self._read(Place(ref, True))
        if shared is not None and own is not None and not is_overview(ref):  # a pull has brought it; both are kept
            free, own_stamp = self._tree.renumber(Place(ref, True)), None
            logger.warning("the library now has %s, so your private entry of that name is now %s", ref, free)
            yield from self._take_in(free)
        private = showing(ref, shared, own) == Place(ref, True)
        data, stamps = own if private else shared, (shared_stamp, own_stamp)
        version = "" if data is None else version_of(f"{ref} {private} ".encode() + data)
        shard = self._shards[number := zlib.crc32(ref.encode()) % SHARDS]
        row = shard.get(ref, _Row((None, None)))
        if (row.stamps, row.version) == (stamps, version):
            return
        if row.version != version:
            self._listing = None
            row = _Row(stamps) if data is None else _row(ref, data, version, private=private)
        shard[ref] = msgspec.structs.replace(row, stamps=stamps)
        if stamps == (None, None):
            del shard[ref]
        yield number

    def _read(self, place: Place) -> tuple[str | None, bytes | None]:
        """Return a file's stamp and bytes. One that is too young to trust gets a stamp that matches no other."""
        status = data = None
        try:
            with suppress(FileNotFoundError, NotADirectoryError, ClewError):
                status = self._tree.path(place).stat()
                data = self._tree.read(place)
        except OSError as error:
            logger.warning("%s is left out of the library: %s", error.filename, error.strerror)
        return status and ("" if abs(time.time() - status.st_mtime) < SETTLED_SECONDS else _stamp(status)), data

    def _warn_of_link(self, link: Path) -> None:
        if link not in self._links:
            self._links.add(link)
            logger.warning("%s is not read: %s; %s", link, UNFOLLOWED, INSTEAD)


def _row(ref: str, data: bytes, version: str, *, private: bool) -> _Row:
    logger.debug("parsing %s", ref)
    entry = read_entry(ref, data, private=private)
    text = msgspec.json.encode(entry).decode()
    if mask(entry.text) != entry.text or mask(text) != text:  # a secret that a person wrote goes no further
        entry = msgspec.structs.replace(msgspec.convert(mask_json(msgspec.json.decode(text)), Entry), ref=ref)
    links = tuple((link.kind, link.ref, _name(link.ref)) for link in entry.relations)
    folder = folder_holding(ref, private=private)
    return _Row((None, None), version, folder, _name(ref), links, msgspec.Raw(msgspec.json.encode(entry)))


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"


def _name(ref: str) -> str:
    return slug(ref.rpartition("/")[2][:-3])
