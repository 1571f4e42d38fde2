"""When files were made and changed, and which changes to the library were a person's. Git is asked, if there is one."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from clew.library.entry import Entry, read_entry
from clew.library.journal import Journal
from clew.library.tree import Place, Tree
from clew.store.git import run_git
from clew.times import utc_iso

WAIT_SECONDS = 120  # for the log of a very large repository
WIPED_BEFORE = "1981"  # tar and zip give a file with no time the first day of 1970 or 1980
_LINK = re.compile(r"\[\[[^\]\n]{0,600}\]\]|\]\([^)\n]{0,400}\)|(?<![\w./-])[\w.-]{1,100}(?:/[\w.-]{1,100})+\.md")


class Commit(NamedTuple):
    time: str
    before: str  # the ids of git's blobs; empty where the commit added the file
    after: str


class FileHistory:
    """The history of the files in a folder, for which git is asked once. Paths are relative to the folder."""

    def __init__(self, folder: Path, patterns: Sequence[str] = (":(icase)*.md", ":(icase)*.markdown")) -> None:
        self.folder, self._patterns = folder, ("--", *patterns)
        self._commits = self._log()
        self._tracked = self._paths("ls-files")
        staged = self._paths("diff", "--cached", "--name-only", "--relative")
        self._differing = self._paths("ls-files", "--modified") | staged

    def commits(self, path: str) -> list[Commit]:
        """Return the commits that changed a file, newest first."""
        return self._commits[path] if path in self._tracked else []

    def is_committed(self, path: str) -> bool:
        return bool(self.commits(path)) and path not in self._differing

    def dates(self, path: str) -> tuple[str, str]:
        """Return when a file was made and last changed. Git comes first, since a clone resets a file's own time."""
        commits = self.commits(path)
        last = commits[0].time if self.is_committed(path) else file_time(self.folder / path)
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

    def _log(self) -> defaultdict[str, list[Commit]]:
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
            return run_git(self.folder, *arguments, given=given, seconds=WAIT_SECONDS)
        except OSError:
            return b""


def file_time(file: Path) -> str:
    """Return when a file was last written; empty if an archive has wiped that."""
    time = utc_iso(datetime.fromtimestamp(max(file.stat().st_mtime, 0), UTC))
    return time if time >= WIPED_BEFORE else ""


class HandEdit(NamedTuple):
    time: str
    is_sure: bool  # or there is only the file's time to go by, and a copy would have set that too


def library_history(tree: Tree) -> dict[bool, FileHistory]:
    """Return the history of each of the library's two trees, by whether it is private."""
    return {private: FileHistory(root) for private, root in tree.roots.items()}


def hand_edits(entries: Sequence[Entry], git: dict[bool, FileHistory], journal: Journal) -> dict[str, HandEdit]:
    """Return, by ref, the latest edit of each entry that is not as Clew left it."""
    written: defaultdict[Place, set[str | None]] = defaultdict(set)  # the versions that Clew made on this machine
    latest: dict[Place, str | None] = {}
    for record in journal.records():
        for file in record.files:
            latest.setdefault(file.place, file.after)
            if record.undoes is None:  # what an undo puts back may be a person's
                written[file.place].add(file.after)
    edits, committed = {}, []
    for entry in entries:
        place, history = Place(entry.ref, entry.private), git[entry.private]
        is_committed, is_known = history.is_committed(entry.ref), bool(written[place])
        # Taking out a stamp by hand also gives a version that Clew once wrote.
        if entry.version in written[place] and (is_committed or latest[place] == entry.version):
            continue
        if is_committed:
            committed.append((entry, is_known, [one for one in history.commits(entry.ref) if one.time > entry.updated]))
        elif time := file_time(history.folder / entry.ref):
            edits[entry.ref] = HandEdit(time, is_known or bool(history.commits(entry.ref)))
    blobs = git[False].blobs(id for *_, commits in committed for one in commits if one.before for id in one[1:])
    for entry, is_known, commits in committed:
        # A file that Clew made, and that was first committed in another form, was edited in between.
        by_hand = (one for one in commits if (_is_by_hand(one, blobs) if one.before else is_known and commits == [one]))
        if commit := next(by_hand, None):
            edits[entry.ref] = HandEdit(commit.time, True)
    return edits


def _is_by_hand(commit: Commit, blobs: dict[str, bytes]) -> bool:
    # A teammate's Clew leaves no journal here, but it sets `updated` whenever it changes the words.
    old, new = (read_entry("a.md", blobs.get(id, b""), private=False) for id in (commit.before, commit.after))
    reworded = _LINK.sub("", old.text).split() != _LINK.sub("", new.text).split()
    return old.updated == new.updated and (reworded or bool(old.archived and not new.archived))
