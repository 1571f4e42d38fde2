"""The files that a run has changed, followed through removals, restores and stashes."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice, takewhile
from typing import Literal, NamedTuple

from clew.bounded import BoundedMap
from clew.ledger.calls import Action, Effect, written_by
from clew.ledger.observation import Observation
from clew.ledger.reading import FILES_KEPT, Attempt, RunReader
from clew.ledger.results import made_file, took_effect
from clew.ledger.shell import FILE_TOOLS, TABLE, Command

COMPARED = 200  # the latest changed files, which a path is compared with
SCRIPTS_KEPT = 20  # the latest that the agent wrote; it runs one soon or never
How = Literal["edited", "created", "written", "removed", "restored", "stashed"]  # "written" is whole, and may be new
_PRESENT = ("edited", "created", "written")
_SCRIPTS = (".py", "js", ".ts", ".patch", ".diff")
_SOURCE = re.compile(rf"\.(?:{TABLE['patterns']['file_ending']})$")
_UNRESOLVED = re.compile(r"[$`{]")


class Change(NamedTuple):
    how: How  # over the whole run: a file that was created and then edited is "created"
    call: Observation  # the latest that changed it
    since: int  # the position of the first
    is_new: bool = False  # as far as is known, the agent made the file


class ChangedFiles:
    def __init__(self, reader: RunReader) -> None:
        self.changes = BoundedMap[str, Change](FILES_KEPT)  # by path, the latest last
        self.committed = -1  # the position of the latest commit; a restore goes back no further
        self.stashes: list[int] = []  # the position of each that has not been taken back
        self._reader, self._has_removed = reader, False
        self._scripts = BoundedMap[str, list[tuple[str, str]]](SCRIPTS_KEPT)  # by name, the effects of each

    @property
    def present(self) -> dict[str, Change]:
        return {path: change for path, change in self.changes.items() if change.how in _PRESENT}

    def since(self, position: int) -> list[str]:
        """Return the files that were changed, in any way, after a step. The latest come first."""
        return [path for path, change in reversed(self.changes.items()) if change.call.position > position]

    def by(self, call: Observation) -> list[str]:
        """Return the files that the latest call wrote or edited."""
        latest = takewhile(lambda path: self.changes[path].call is call, reversed(self.changes))
        return [path for path in latest if self.changes[path].how in _PRESENT]

    def add(self, attempt: Attempt) -> None:
        call, action = attempt.call, attempt.action
        for field, path, command in self._effects(action):
            if _UNRESOLVED.search(path) or not took_effect(command, path, action, attempt.outcome, attempt.output):
                continue
            if command and command.name == "touch" and not self._reader.is_own(path, action):
                continue
            if field in ("edits", "writes"):
                self._write(path, field, attempt)
            elif field == "removes":
                self._remove(path, command, attempt)
            elif field == "restores":
                self._restore(path, command, call)
            elif field == "uses" and (known := self.changes.get(self._known(path))) and known.how == "removed":
                del self.changes[self._known(path)]  # a program may have made it again

    def _effects(self, action: Action) -> Iterator[Effect]:
        """Yield a call's effects in order, with those of any script or patch of the agent's that it runs."""
        for command in (None, *action.commands):
            for effect in (effect for effect in action.effects if effect.command is command):
                if effect.field == "writes" and effect.path.endswith(_SCRIPTS):
                    code = command.body if command else action.added
                    self._scripts[posixpath.basename(effect.path)] = list(written_by(code))
                yield effect
            if command is None or command.looks or command.is_a("removes") or command.is_a("moves"):
                continue
            if self._has_removed and command.name != "git":
                yield from (Effect("uses", command.resolve(word), command) for word in command.operands)
            run = command.typed if command.is_a("patches") else command.operands[: command.is_a("interprets")]
            for field, path in (one for word in run for one in self._scripts.get(posixpath.basename(word), ())):
                yield Effect(field, command.resolve(path), command)

    def _write(self, path: str, field: str, attempt: Attempt) -> None:
        known = self._known(path)
        old = self.changes.pop(known, None)
        if old and old.how in _PRESENT:
            change = old._replace(call=attempt.call)
        elif field == "edits":
            change = Change("edited", attempt.call, attempt.position)
        else:
            is_made = not old and made_file(attempt.action, attempt.output)
            is_new = is_made or (
                not old and (self._reader.is_own(path, attempt.action) or not self._reader.has_met(path))
            )
            change = Change("created" if is_made else "written", attempt.call, attempt.position, is_new)
        self.changes[max(known, path, key=len)] = change

    def _remove(self, pattern: str, command: Command | None, attempt: Attempt) -> None:
        """Forget the agent's own files, which were scratch. Of any other, the removal is a change."""
        found, call, self._has_removed = self._matching(pattern, command), attempt.call, True
        for path in found:
            old = self.changes.pop(path)
            if not old.is_new or old.since <= self.committed:
                self.changes[path] = Change("removed", call, old.since)
        # What goes with the agent's own files is most likely what they made.
        is_tidying = any(self._reader.is_own(path, attempt.action) for path in attempt.action.removes)
        is_moved = command is None or command.is_a("moves") or command.name == "git"
        if command and not is_moved and not _SOURCE.search(pattern):  # a program that follows may make it again
            later = attempt.action.commands[attempt.action.commands.index(command) :]
            is_tidying |= any(not (one.looks or one.name in FILE_TOOLS or one.name == "git") for one in later)
        if not found and "*" not in pattern and not pattern.startswith("/tmp/") and (is_moved or not is_tidying):
            self.changes[pattern] = Change("removed", call, call.position)

    def _restore(self, pattern: str, command: Command | None, call: Observation) -> None:
        words = set(command.words if command else ())
        is_stash = bool(command and command.subcommand == "stash")
        if is_stash and words & {"pop", "apply", "drop", "clear"}:
            self._unstash(words, call)
            return
        if command and command.is_a("copies"):
            self._copy_back(command.resolve(command.operands[-2]), pattern, call)
            return
        if command and command.name == "git":
            is_of_index = command.subcommand == "reset" or "--staged" in words
            if (is_of_index and not words & {"--hard", "--worktree"}) or words & {"list", "show", "-b", "revert"}:
                return
            self.stashes += [call.position] * is_stash
            pattern = "." if "--hard" in words or (is_stash and "--" not in words) else pattern
        for path in self._matching(pattern, command):
            old = self.changes[path]
            is_tracked = not old.is_new and old.how != "stashed" and not path.startswith("/tmp/")
            if is_tracked and is_stash and old.call.position > self.committed:
                self.changes.update({path: old._replace(how="stashed")})
            elif is_tracked and not is_stash and old.since > self.committed:
                self.changes[path] = old._replace(how="restored", call=call)

    def _unstash(self, words: set[str], call: Observation) -> None:
        for path, old in [(path, old) for path, old in self.changes.items() if old.how == "stashed"]:
            if words & {"pop", "apply"}:  # a change, which a check that ran meanwhile has not seen
                self.changes[path] = old._replace(how="edited", call=call)
            elif "clear" in words or len(self.stashes) == 1:  # of several stashes, any may be the one that goes
                self.changes[path] = old._replace(how="restored")
        self.stashes = [] if "clear" in words else self.stashes[:-1]

    def _copy_back(self, backup: str, path: str, call: Observation) -> None:
        """Restore a file from a copy, which holds any edits that were made before it."""
        path, copy = self._known(path), self.changes.get(self._known(backup))
        if old := self.changes.get(path):
            taken = copy.call.position if copy else old.call.position
            self.changes[path] = old._replace(how="edited" if old.since < taken else "restored", call=call)

    def _known(self, path: str) -> str:
        """Return the spelling under which a file is already listed, or else this one."""
        return path if path in self.changes else next((one for one in self._latest() if is_same(one, path)), path)

    def _matching(self, pattern: str, command: Command | None) -> list[str]:
        """Return the listed files that a path, a folder or a pattern covers."""
        # After `cd /repo`, a path may have been listed without that folder.
        folder = command.folder if command and command.folder.startswith("/") else ""
        is_recursive = "*" in pattern or any(re.match(r"-\w*[rR]", word) for word in (command.words if command else ()))
        within = "*" if pattern in (".", folder) else pattern.removeprefix(f"{folder}/") if folder else pattern
        inside = [f"{pattern}/*", f"{within}/*"]
        found = []
        for path in self._latest():
            # A bare name may be any folder's in a whole path, so it covers only the agent's own files.
            deep = [f"/*/{pattern}/*"] * ("/" in pattern or (is_recursive and self.changes[path].is_new))
            if is_same(path, pattern) or any(fnmatchcase(f"{path}/", one) for one in inside + deep):
                found.append(path)
        return found

    def _latest(self) -> list[str]:
        return list(islice(reversed(self.changes), COMPARED))


def is_same(one: str, other: str) -> bool:
    """Return whether two paths name one file. One call gives the whole path, and the next only its end."""
    short, long = sorted((one, other), key=len)
    return short == long or (long.startswith("/") and long.endswith(f"/{short}"))
