"""The lines of steps that hold a name, and for each file, those of its lines that no edit has replaced."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from clew.bounded import BoundedMap
from clew.ledger.calls import Action
from clew.ledger.files import is_same
from clew.ledger.observation import Observation
from clew.ledger.reading import Attempt
from clew.store.step import Step
from clew.words import lines, names, squeeze

FILES_KEPT = 40  # the latest that were read or changed
LINES_KEPT = 1000  # the latest of each file, and the latest that edits removed
EDIT_READ = 200  # lines that an edit removes; after a longer one, nothing is known of the file
_NUMBER = re.compile(r"\s*(\d{1,6})(?:[\t→|:-]|\s*$)")
_SQUEEZED_NUMBER = re.compile(r"\d{1,6}[ →|:-]")
_WRAPPER = re.compile(r"(?:</?\w+_\w+>|</\w+>)+|\d+ characters elided")  # with which a harness marks a clipped result
_RANGE = re.compile(r"(\d{1,6}),\d+p")
_ONE_FILE = re.compile(r"[^*?$:]*[^*?$:/]\.\w+")
_HIT = re.compile(r"[\w./-]+?\.\w+(?=:|-\d+-|$)")  # the file with which a search opens a line
_STYLING = re.compile(  # drawings and lists of style classes, whose many names say nothing about the code
    r"""\b(?:class|className|d|points|viewBox|fill\w*|clipRule|stroke\w*|xmlns)=(?:"[^"]*"?|\{`[^`]*|\{\d+\})"""
    r"""|["'`](?:[a-z:]+-[\w./:-]+ ){2}[^"'`]*"""
)


@dataclass(eq=False)
class OpenFile:
    path: str  # in the fullest spelling that a call gave
    latest: Attempt  # that read or changed it
    is_changed: bool = False
    is_written: bool = False  # whole, by the agent
    is_removed: bool = False
    blind_edit: Attempt | None = None  # the latest whose text is not known, as when a script made it
    lines: BoundedMap[str, Observation] = field(default_factory=lambda: BoundedMap(LINES_KEPT))  # by their bare text

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def drop(self, stale: Sequence[Observation]) -> None:
        for line in stale:
            del self.lines[_bare(line)]


class OpenFiles:
    def __init__(self) -> None:
        self.files = BoundedMap[str, OpenFile](FILES_KEPT)  # by path, the latest last
        self._removed = BoundedMap[str, int](LINES_KEPT)  # the position of the edit that removed each line

    def find(self, path: str) -> OpenFile | None:
        return self.files.get(path) or next((file for key, file in self.files.items() if is_same(key, path)), None)

    def read(self, attempt: Attempt, position: int) -> list[Observation]:
        """Return the excerpts of a result. If they are all of one file, they replace what was known of that part."""
        action, path = attempt.action, _file_read(attempt)
        if not path:
            return list(excerpts(attempt.output, attempt.result, position, attempt.call))
        file = self._open(path, attempt)
        ranges = (_RANGE.fullmatch(word) for command in action.commands for word in command.words)
        start = next((int(found[1]) for found in ranges if found), 1)
        shown = list(excerpts(attempt.output, attempt.result, position, attempt.call, file.path, start))
        shown = [line for line in shown if not _WRAPPER.fullmatch(line.text)]
        if shown and not action.searches:
            file.drop(
                [one for one in file.lines.values() if not one.change and shown[0].line <= one.line <= shown[-1].line]
            )
        for line in shown:
            file.lines[_bare(line)] = line
        return shown

    def change(self, attempt: Attempt, paths: Sequence[str]) -> list[Observation]:
        """Forget the text that a call removed or replaced, and return the excerpts of what it put in these files."""
        action = attempt.action
        if (action.removes or action.restores) and attempt.outcome.status != "refused":
            for path, file in list(self.files.items()):
                if any(
                    is_same(path, one) or fnmatchcase(f"/{path}/", f"*/{one.strip('/')}/*") for one in action.removes
                ):
                    file.is_removed = True
                elif action.restores and ((file.is_changed and not file.is_written) or path in action.restores):
                    file.lines.clear()
        return [line for path in paths[:FILES_KEPT] for line in self._edit(path, attempt, len(paths))]

    def is_current(self, line: Observation) -> bool:
        """Return whether no edit has replaced a line. A search's hit is spent, too, once its file has been opened."""
        if line.file:
            return bool((file := self.find(line.file)) and file.lines.get(_bare(line)) is line)
        if line.action is None:
            return True
        if (hit := _HIT.match(line.text)) and (file := self.find(hit[0])) and file.latest.position > line.position:
            return False
        return self._removed.get(_bare(line).lstrip("+> "), -1) < line.position

    def _open(self, path: str, attempt: Attempt) -> OpenFile:
        file = self.find(path) or OpenFile(path, attempt)
        if len(path) > len(file.path):
            del self.files[file.path]
            file.path = path
            file.lines.update({text: replace(line, file=path) for text, line in file.lines.items()})
        if file.is_removed:
            file = OpenFile(file.path, attempt)
        file.latest, self.files[file.path] = attempt, file
        return file

    def _edit(self, path: str, attempt: Attempt, among: int) -> list[Observation]:
        file, action = self._open(path, attempt), attempt.action
        old, new = (dict.fromkeys(filter(None, map(squeeze, lines(text)))) for text in _texts(action, path, among))
        gone, is_whole = [text for text in old if text not in new], any(is_same(path, one) for one in action.writes)
        file.is_changed, file.is_written = True, file.is_written or is_whole
        if is_whole or len(gone) > EDIT_READ:
            file.lines.clear()
        elif not (old or (new and (action.script or "patch" in action.tool))):
            # a line that its script quotes is likely to be one that it replaces
            file.blind_edit, quoted = attempt, squeeze(action.given.replace("\\", ""))
            file.drop([line for text, line in file.lines.items() if text in quoted])
        parts = [text for text in gone if any(map(str.isalnum, text))]  # the old text may be only a part of a line
        file.drop([line for text, line in file.lines.items() if any(part in text for part in parts)])
        for text in gone:
            self._removed[text] = attempt.position
        added = list(_difference(attempt, file.path, gone[:EDIT_READ], [text for text in new if text not in old]))
        for line in added:
            file.lines[line.text] = line
        return added


def excerpts(
    text: str, step: Step, position: int, call: Observation | None = None, file: str = "", start: int = 0
) -> Iterator[Observation]:
    """Yield the lines that hold a name. Those of a file are numbered as in that file, as far as the text shows it."""
    for number, line in enumerate(lines(text), start):
        numbered = _NUMBER.match(line)
        if found := _names_in(line[numbered.end() :] if numbered else line):
            at = int(numbered[1]) if numbered and file else number
            yield Observation("excerpt", squeeze(line), step.ref, position, found, action=call, line=at, file=file)


def _names_in(line: str) -> frozenset[str]:
    found = names(line)
    return frozenset(names(_STYLING.sub("", line)) if found and ("=" in line or "-" in line) else found)


def _bare(line: Observation) -> str:
    """Return a line without its number."""
    numbered = None if line.change else _SQUEEZED_NUMBER.match(line.text)
    return line.text[numbered.end() :].strip() if numbered else line.text


def _file_read(attempt: Attempt) -> str:
    """Return the file that all of a result comes from, if there is one."""
    action = attempt.action
    is_plain = action.looks and all(one.is_a("reads") or one.name == "cd" for one in action.commands)
    is_one = len(action.reads) == 1 and _ONE_FILE.fullmatch(action.reads[0])
    return action.reads[0] if is_plain and is_one and attempt.outcome.worked else ""


def _texts(action: Action, path: str, among: int) -> tuple[str, str]:
    """Return the text that a call took out of one of the files that it changed, and put in; none unless it is sure."""
    command = next((one.command for one in action.effects[::-1] if is_same(one.path, path)), None)
    if command and not command.is_a("patches"):
        return "", command.body if command.name in ("cat", "tee") else ""
    return (action.dropped, action.added) if among == 1 and (command or not action.script) else ("", "")


def _difference(attempt: Attempt, file: str, gone: list[str], added: list[str]) -> Iterator[Observation]:
    """Yield the lines that an edit added. Each is led by the removed line that is most like it, if any."""
    call = attempt.call
    blank = Observation("excerpt", "", call.ref, call.position, frozenset(), action=call, file=file)
    removed = [
        replace(blank, text=text, names=_names_in(text), line=n - len(gone), change="-") for n, text in enumerate(gone)
    ]
    for number, text in enumerate(added[:LINES_KEPT]):
        if named := _names_in(text):
            lead = max(
                (one for one in removed if one.names & named), key=lambda one: len(one.names & named), default=None
            )
            yield replace(blank, text=text, names=named, line=number, lead=lead, change="+")
