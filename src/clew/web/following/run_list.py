"""Every run of a store in brief."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from clew.trace.browsing import Overview, overview
from clew.trace.log import Log
from clew.trace.step import Step
from clew.trace.store import Store
from clew.web.following.billing import Billing


class Row:
    def __init__(self, path: Path) -> None:
        self.log, self.run, self.billing = Log(path), Overview(""), Billing()
        self.is_shown = False  # not once all of its steps are forgotten
        self.problem = ""  # why its trace cannot be read

    def catch_up(self) -> None:
        records = list(self.log.read())
        if self.log.problem:
            self.run, self.is_shown, self.problem = Overview(self.log.path.stem), True, self.log.problem
            return
        self.run = overview(records, self.run)
        self.is_shown |= bool(self.run.id) and any(isinstance(one, Step) and not one.forgotten for one in records)
        for record in records:
            self.billing.take(record)


class RunList:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows: dict[str, tuple[tuple[int, ...], Row]] = {}

    def files(self) -> dict[str, tuple[int, ...]]:
        """Each trace's name, with its time, size and inode."""
        stamps: dict[str, tuple[int, ...]] = {}
        with suppress(FileNotFoundError), os.scandir(self._store.runs) as files:
            for file in files:
                with suppress(FileNotFoundError):
                    if file.name.endswith(".jsonl"):
                        status = file.stat(follow_symlinks=os.path.exists(file))  # noqa: PTH110 - never raises
                        stamps[file.name] = status.st_mtime_ns, status.st_size, status.st_ino
        return stamps

    def rows(self, files: dict[str, tuple[int, ...]]) -> Iterator[Row]:
        """The latest written first. Each is read only when it is reached."""
        self._rows = {name: known for name, known in self._rows.items() if name in files}
        for name in sorted(files, key=files.__getitem__, reverse=True):
            stamp, row = self._rows.get(name, (None, None))
            if row is None or row.problem or stamp != files[name]:
                row = row if row and not (row.problem or row.log.lost) else Row(self._store.runs / name)
                row.catch_up()
                self._rows[name] = files[name], row
            if row.is_shown:
                yield row
