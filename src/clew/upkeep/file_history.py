"""When files were made and changed, by git's log where there is one."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from clew.store.git import run_git
from clew.times import utc_iso

WAIT_SECONDS = 120  # for the log of a very large repository
WIPED_BEFORE = "1981"  # tar and zip give a file with no time the first day of 1970 or 1980
_MARKDOWN = (":(icase)*.md", ":(icase)*.markdown")


class Commit(NamedTuple):
    time: str
    before: str  # the ids of git's blobs; empty where the commit added the file
    after: str


class FileHistory:
    """Paths are relative to the folder. Git is asked once for all of them."""

    def __init__(self, folder: Path, patterns: Sequence[str] = _MARKDOWN) -> None:
        self._folder, self._patterns = folder, ("--", *patterns)
        self._commits = self._log()
        self._tracked = self._paths("ls-files")
        self._differing = self._paths("ls-files", "--modified") | self._paths(
            "diff", "--cached", "--name-only", "--relative"
        )

    def of(self, path: str) -> list[Commit]:
        """The commits that changed a file, newest first."""
        return self._commits.get(path, []) if path in self._tracked else []

    def is_committed(self, path: str) -> bool:
        return bool(self.of(path)) and path not in self._differing

    def dates(self, path: str) -> tuple[str, str]:
        """When a file was made and last changed. Its own time counts only where git has no word, as clones reset it."""
        commits = self.of(path)
        last = commits[0].time if self.is_committed(path) else file_time(self._folder / path)
        times = sorted(filter(None, [last, *(commit.time for commit in commits)]))
        return (times[0], last or times[-1]) if times else ("", "")

    def blobs(self, ids: Iterable[str]) -> dict[str, bytes]:
        wanted = "".join(f"{id}\n" for id in set(ids))
        stream = BytesIO(self._git("cat-file", "--batch", given=wanted.encode()) if wanted else b"")
        found = {}
        while header := stream.readline().split():
            if header[-1].isdigit():
                found[header[0].decode()] = stream.read(int(header[-1]) + 1)[:-1]
        return found

    def _log(self) -> dict[str, list[Commit]]:
        options = "--format=%aI", "--raw", "--no-abbrev", "--no-renames", "--no-show-signature", "--relative", "-z"
        words = iter(os.fsdecode(self._git("log", *options, *self._patterns)).split("\0"))
        commits, time = defaultdict(list), ""
        for word in map(str.strip, words):
            if word.startswith(":"):
                before, after = (id if id.strip("0") else "" for id in word.split()[2:4])
                commits[next(words)].append(Commit(time, before, after))
            else:
                time = utc_iso(word)
        return commits

    def _paths(self, *command: str) -> set[str]:
        return set(os.fsdecode(self._git(*command, "-z", *self._patterns)).split("\0")) if self._commits else set()

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        try:
            return run_git(self._folder, *arguments, given=given, seconds=WAIT_SECONDS)
        except OSError:
            return b""


def file_time(file: Path) -> str:
    """Empty if an archive has wiped it."""
    time = utc_iso(datetime.fromtimestamp(max(file.stat().st_mtime, 0), UTC))
    return time if time >= WIPED_BEFORE else ""
