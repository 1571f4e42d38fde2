"""The passages of the entries, and how far into the listing's history they reach."""

import hashlib
import json
import secrets
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from clew.library.listing import Mark
from clew.recall.entries.passages import Passage
from clew.store.files.sqlite import connect

COPIES = 8  # passages that are fetched for one vector; a template may repeat a text in every entry
_SCHEMA = """
    begin immediate;
    create table if not exists state (name text, generation text, serial integer);
    create table if not exists entries (ref text primary key, labels text, terms text, folder text);
    create index if not exists by_folder on entries (folder, ref);
    create table if not exists passages (
        row integer primary key autoincrement, slot integer,
        ref text, piece integer, title text, heading text, text text, former integer
    );
    create index if not exists by_ref on passages (ref);
    create index if not exists by_slot on passages (slot, ref);
    create table if not exists slots (slot integer primary key, digest blob unique);
    create table if not exists released (slot integer primary key);
    create table if not exists encoders (name text primary key, width integer);
    insert into state select '{name}', '', 0 where not exists (select * from state);
    commit;
"""
_AMONG = "in (select value from json_each(?))"


class Row(NamedTuple):
    slot: int  # where its vector lies. Passages that read alike share one.
    passage: Passage


class Table:
    """The caller holds the index's lock to write, and commits by `with table.db`."""

    def __init__(self, path: Path) -> None:
        self.db = connect(path, "pragma secure_delete = on;")
        if not self.db.execute("select * from sqlite_master").fetchone():
            self.db.executescript(_SCHEMA.format(name=secrets.token_hex(4)))
        self.name: str = self.db.execute("select name from state").fetchone()[0]

    @property
    def mark(self) -> Mark:
        return Mark(*self.db.execute("select generation, serial from state").fetchone())

    def reach(self, mark: Mark) -> None:
        self.db.execute("update state set generation = ?, serial = ?", mark)

    @property
    def slots(self) -> int:
        return int(self.db.execute("select coalesce(max(slot) + 1, 0) from slots").fetchone()[0])

    def add(self, passages: list[Passage], labels: Iterable[str], terms: Iterable[str], folder: str) -> list[int]:
        """Take in all of one entry, with the terms of its labels and of the whole, and return the rows."""
        entry = passages[0].ref, " ".join(labels), f" {' '.join(terms)} ", folder
        self.db.execute("insert into entries values (?, ?, ?, ?)", entry)
        insert = "insert into passages values (null, ?, ?, ?, ?, ?, ?, ?)"
        return [self.db.execute(insert, (self._slot(passage), *passage)).lastrowid or 0 for passage in passages]

    def remove(self, ref: str | None) -> None:
        """One entry, or all. Their vectors stay until `free`, since the same text may come back under another ref."""
        where, given = ("", ()) if ref is None else ("where ref = ?", (ref,))
        self.db.execute(f"insert or ignore into released select slot from passages {where}", given)
        self.db.execute(f"delete from passages {where}", given)
        self.db.execute(f"delete from entries {where}", given)

    def free(self) -> list[int]:
        """Offer for reuse the slots that no passage has any more."""
        unused = "select slot from released where not exists (select * from passages where slot = released.slot)"
        slots = [slot for (slot,) in self.db.execute(unused)]
        self.db.execute(f"update slots set digest = null where slot in ({unused})")
        self.db.execute("delete from released")
        return slots

    def get(self, rows: Collection[int], slots: Collection[int] = (), folders: Collection[str] = ()) -> list[Row]:
        """These rows, and the passages in these folders (or any) that have these slots."""
        found = self.db.execute(f"select * from passages where row {_AMONG}", (json.dumps(list(rows)),)).fetchall()
        where = f"(select folder from entries where entries.ref = passages.ref) {_AMONG}" if folders else "? not null"
        for slot in slots:
            query = f"select * from passages where slot = ? and {where} order by ref limit {COPIES}"
            found += self.db.execute(query, (slot, json.dumps(list(folders))))
        return [Row(row[1], Passage._make((*row[2:-1], bool(row[-1])))) for row in dict.fromkeys(found)]

    def filed(self, ref: str, terms: Iterable[str]) -> tuple[frozenset[str], frozenset[str]]:
        """An entry's labels, and which of these terms it holds anywhere."""
        labels, held = self.db.execute("select labels, terms from entries where ref = ?", (ref,)).fetchone() or ("", "")
        return frozenset(labels.split()), frozenset(term for term in terms if f" {term} " in held)

    def needed(self, folders: Collection[str] | None) -> Collection[str]:
        """The folders to limit a search to; none if no entry lies outside them, since no limit is quicker."""
        folder = ""
        while folders and (folder := self._folder_after(folder)):
            if folder not in folders:
                return folders
        return ()

    def slots_in(self, folders: Collection[str]) -> list[int]:
        query = f"select distinct slot from entries join passages using (ref) where folder {_AMONG}"
        return [slot for (slot,) in self.db.execute(query, (json.dumps(list(folders)),))]

    def used_slots(self) -> list[int]:
        return [slot for (slot,) in self.db.execute("select distinct slot from passages")]

    def texts(self, slots: Collection[int]) -> dict[int, str]:
        return {row.slot: row.passage.spoken for row in self.get((), slots)}

    def encoders(self) -> dict[str, int]:
        """Those that have vectors here, with their widths."""
        return dict(self.db.execute("select * from encoders"))

    def note_encoder(self, name: str, width: int) -> None:
        self.db.execute("insert or ignore into encoders values (?, ?)", (name, width))

    def _folder_after(self, folder: str) -> str:
        return self.db.execute("select min(folder) from entries where folder > ?", (folder,)).fetchone()[0] or ""

    def _slot(self, passage: Passage) -> int:
        digest = hashlib.blake2b(passage.spoken.encode(errors="replace"), digest_size=12).digest()
        if row := self.db.execute("select slot from slots where digest = ?", (digest,)).fetchone():
            return int(row[0])
        free = self.db.execute("select slot from slots where digest is null limit 1").fetchone()
        slot = int(free[0]) if free else self.slots
        self.db.execute("replace into slots values (?, ?)", (slot, digest))
        return slot
