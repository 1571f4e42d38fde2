"""A cache of the entries as they were last read."""

from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from clew.library.entry import Entry, Relation
from clew.library.refs import slug
from clew.library.tree import Place
from clew.store.files.sqlite import connect, generation_of
from clew.store.users import Scope, folder_holding

_SCHEMA = """
    pragma secure_delete = on;
    create table if not exists files (ref text, private integer, stamp text, primary key (ref, private)) without rowid;
    create table if not exists entries (
        serial integer primary key autoincrement, ref text unique, name text, version text, entry blob, folder text
    );
    create index if not exists by_name on entries (name);
    create table if not exists links (source text, kind text, target text, name text);
    create index if not exists by_source on links (source);
    create index if not exists by_target on links (name);
"""
_decoder = msgspec.json.Decoder(Entry)


class Mark(NamedTuple):
    """A point in the listing's history. Two are comparable only within one generation."""

    generation: str
    serial: int


class Listing:
    """Each change gives its entry the next serial. One that has gone keeps a row, so that followers hear of it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.db = connect(path, _SCHEMA)
        self._generation = generation_of(self.db)
        self._inode = path.stat().st_ino
        self._seen = "entry is not null"

    def within(self, scope: Scope) -> Self:
        """Return a view that has only the entries which a caller may see."""
        if scope.folders is None:
            return self
        view = copy(self)
        view._seen += f" and folder in ({', '.join(map(repr, scope.folders))})"  # their names need no escapes
        return view

    @property
    def lost(self) -> bool:
        """Whether someone has cleared the cache."""
        return not self.path.exists() or self.path.stat().st_ino != self._inode

    @property
    def mark(self) -> Mark:
        return Mark(self._generation, self.db.execute("select coalesce(max(serial), 0) from entries").fetchone()[0])

    def get(self, ref: str) -> Entry | None:
        row = self.db.execute(f"select entry from entries where ref = ? and {self._seen}", (ref,)).fetchone()
        return row and _decoder.decode(row[0])

    def among(self, refs: Iterable[str]) -> list[Entry]:
        """The entries at those of these refs that have one, in the same order."""
        return list(filter(None, map(self.get, refs)))

    def under(self, folder: str = "") -> Iterator[Entry]:
        """The entries and overviews at any depth of a folder, in order of ref."""
        bounds = (f"{folder}/", f"{folder}0") if folder else ("", "\U0010ffff")
        query = f"select entry from entries where ref >= ? and ref < ? and {self._seen} order by ref"
        return (_decoder.decode(data) for (data,) in self.db.execute(query, bounds))

    def versions(self) -> dict[str, str]:
        """Return a value for each entry's ref, which differs after any change to it."""
        return dict(self.db.execute(f"select ref, version from entries where {self._seen}"))

    def since(self, serial: int) -> Iterator[tuple[int, str, Entry | None]]:
        """Each later change in order: its serial, its ref, and the entry unless it has gone."""
        rows = self.db.execute("select serial, ref, entry from entries where serial > ? order by serial", (serial,))
        return ((serial, ref, data and _decoder.decode(data)) for serial, ref, data in rows)

    def resolve(self, target: str) -> str | None:
        """The entry that a link means: the one at that ref, else the only one of that name, wherever it has moved."""
        query = f"select ref from entries where {{}} = ? and {self._seen} limit 2"
        rows = self.db.execute(query.format("ref"), (target,)).fetchall()
        rows = rows or self.db.execute(query.format("name"), (_name(target),)).fetchall()
        return rows[0][0] if len(rows) == 1 else None

    def backlinks(self, ref: str, only: str | None = None) -> list[Relation]:
        """The links to an entry: all of them, or `only` those of one kind."""
        seen = f"exists (select 1 from entries where ref = source and {self._seen})"
        query = f"select kind, source, target from links where name = ? and kind = coalesce(?, kind) and {seen}"
        query += " order by source"
        rows = self.db.execute(query, (_name(ref), only))
        found = (Relation(kind, source) for kind, source, target in rows.fetchall() if self.resolve(target) == ref)
        return [relation for relation in dict.fromkeys(found) if relation.ref != ref]

    def stamps(self) -> dict[Place, str]:
        return {Place(ref, bool(private)): stamp for ref, private, stamp in self.db.execute("select * from files")}

    def stamp(self, place: Place, stamp: str | None) -> None:
        """Keep what tells whether a file has changed, or None if it has gone."""
        self.db.execute("delete from files where ref = ? and private = ?", place)
        if stamp is not None:
            self.db.execute("insert into files values (?, ?, ?)", (*place, stamp))

    def version(self, ref: str) -> str | None:
        row = self.db.execute("select version from entries where ref = ?", (ref,)).fetchone()
        return row[0] if row else None

    def put(self, ref: str, version: str | None, entry: Entry | None) -> None:
        data = entry and msgspec.json.encode(entry)
        folder = entry and folder_holding(ref, private=entry.private)
        self.db.execute("replace into entries values (null, ?, ?, ?, ?, ?)", (ref, _name(ref), version, data, folder))
        self.db.execute("delete from links where source = ?", (ref,))
        links = [(ref, link.kind, link.ref, _name(link.ref)) for link in entry.relations] if entry else []
        self.db.executemany("insert into links values (?, ?, ?, ?)", links)


def _name(ref: str) -> str:
    return slug(ref.rpartition("/")[2][:-3])
