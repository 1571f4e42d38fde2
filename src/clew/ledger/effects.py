"""What a call does, told apart from what it merely looks at or mentions."""

import posixpath
import re
from dataclasses import dataclass, field

from clew.ledger.shell import Command, commands
from clew.store.step import COMMENTARY_ARGUMENTS, SCRIPT_ARGUMENTS, Call

ARGUMENT_READ = 12_000  # characters of one argument; more is the body of a file
ARGUMENTS_READ = 60

_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_COMMENTARY = COMMENTARY_ARGUMENTS | {"justification"}
_PATH = re.compile(r"path|file(?:_?name)?$", re.IGNORECASE)
_OLD_TEXT = re.compile(r"old|search|find|before", re.IGNORECASE)
_EDITS = {"edit", "editor", "patch", "replace", "insert", "append"}
_SEARCHES = {"grep", "glob", "search", "rg", "ag", "ack", "egrep", "find", "fd", "lsof"}
_LOOKS = _SEARCHES | {"read", "view", "get", "list", "show", "cat", "head", "tail", "ls", "nl", "wc", "diff", "echo"}
_LOOKS |= {"printf", "sed", "awk", "which", "pwd", "sort", "tree", "stat", "less", "log", "status", "blame", "man"}
_PLANS = {"todo", "todos", "plan", "think", "question"}
_PATCHED = re.compile(r"^(?:\*\*\* (Update|Add|Delete) File: |\+\+\+ b/)(\S+)", re.MULTILINE)
_OPENED = re.compile(r"""\bopen\(["']([^"'\n]{1,200})["'], ?["'][wa]|Path\(["']([^"'\n]{1,200})["']\)\.write_""")
_FILE_ENDING = re.compile(r"\.[a-z]{0,4}$")
_SUBSTITUTION = re.compile(r"s([/|#@])(.{1,400}?)\1(.{0,400}?)\1g?")


@dataclass(slots=True)
class Effect:
    tool: list[str]  # the words of its name
    commands: list[list[str]] = field(default_factory=list)  # those that do more than look
    edits: list[str] = field(default_factory=list)  # files changed in place
    writes: list[str] = field(default_factory=list)  # files written whole, which may be new
    removes: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)  # that it makes
    restores: list[str] = field(default_factory=list)
    added: str = ""  # the text that it writes or sends
    dropped: str = ""  # the text that it replaces
    given: str = ""  # all its arguments
    branch: str = ""  # of git's, that it leaves checked out
    looks: bool = False  # it only reads, searches or plans
    searches: bool = False
    plans: bool = False

    @property
    def changed(self) -> list[str]:
        return [*self.edits, *self.writes, *self.removes]


def read_effect(call: Call, branch: str = "") -> Effect:
    values = [(name, value[:ARGUMENT_READ]) for name, value in call.values()[:ARGUMENTS_READ]]
    values = [(name, value) for name, value in values if name not in _COMMENTARY]
    tool = [part.lower() for part in _NAME_PART.findall(call.name[-ARGUMENT_READ:].rpartition("__")[2])]
    effect = Effect(tool, branch=branch, given="\n".join(value for _, value in values))
    paths = [value for name, value in values if _PATH.search(name)]
    script = [value for name, value in values if name in SCRIPT_ARGUMENTS]
    if paths and not {*_EDITS, "write", "create", "delete", "remove"}.isdisjoint(tool):
        _read_file_tool(effect, paths, {*tool, *script}, values)
    elif "patch" in tool or script[:1] == ["apply_patch"]:
        _read_patch(effect, effect.given)
    elif script:
        wrapped = len(script) > 2 and script[1] in ("-c", "-lc")
        _read_shell(effect, script[2] if wrapped else " ".join(script))
    else:
        effect.plans = (not _PLANS.isdisjoint(tool) and tool[-1:] != ["plan"]) or tool[:1] == ["task"]
        effect.searches = not _SEARCHES.isdisjoint(tool)
        effect.looks = effect.plans or effect.searches or not _LOOKS.isdisjoint([*tool[:2]])
        effect.added = "" if effect.looks else effect.given
    return effect


def _read_file_tool(effect: Effect, paths: list[str], verbs: set[str], values: list[tuple[str, str]]) -> None:
    if "view" in verbs:
        effect.looks = True
    elif verbs & {"delete", "remove"}:
        effect.removes = paths
    else:
        (effect.writes if verbs & {"write", "create"} else effect.edits).extend(paths)
        texts = [(name, value) for name, value in values if not _PATH.search(name) and name not in SCRIPT_ARGUMENTS]
        texts = [(name, value) for name, value in texts if value not in ("true", "false")]
        effect.dropped = "\n".join(value for name, value in texts if _OLD_TEXT.match(name))
        effect.added = "\n".join(value for name, value in texts if not _OLD_TEXT.match(name))


def _read_patch(effect: Effect, patch: str) -> None:
    for how, path in _PATCHED.findall(patch):
        {"Add": effect.writes, "Delete": effect.removes}.get(how, effect.edits).append(path)
    effect.added, effect.dropped = (
        "\n".join(line[1:] for line in patch.splitlines() if line.startswith(sign) and line[1:2] != sign)
        for sign in "+-"
    )


def _read_shell(effect: Effect, script: str) -> None:
    every, folder = commands(script), ""
    effect.added = "\n".join(command.body.strip("\n") for command in every if command.body)
    for command in every:
        program, *words = command.invoked or ["echo"]
        program = program.rpartition("/")[2]
        if command.as_root:
            effect.commands.append(["sudo", program, *words])
        if program == "cd":
            folder = words[-1] if words else ""
            continue
        verb, *rest = words if program == "git" and words else (program, *words)
        effect.searches |= verb in _SEARCHES or (program == "git" and verb in _LOOKS)
        if _read_files(effect, command, verb, rest, folder) or verb not in _LOOKS:
            effect.commands.append([program, *words])
            if program == "git":
                _read_branch(effect, verb, rest)
        if verb in ("patch", "apply", "apply_patch"):
            _read_patch(effect, effect.added)
        elif verb.startswith("python") and (not rest or rest[0] in ("-", "-c")):
            effect.edits += [opened or written for opened, written in _OPENED.findall(script)]
    effect.looks = not effect.commands
    effect.searches &= effect.looks


def _read_branch(effect: Effect, verb: str, rest: list[str]) -> None:
    """A commit, and a push that names no branch, are written out with the one that they go to."""
    operands = [word for word in rest if not word.startswith("-")]
    if verb in ("checkout", "switch") and operands and "--" not in rest and not _FILE_ENDING.search(operands[0]):
        effect.branch = operands[0]
    elif effect.branch and (verb == "commit" or (verb == "push" and operands[1:] in ([], ["HEAD"]))):
        effect.commands[-1].append(effect.branch)


def _read_files(effect: Effect, command: Command, verb: str, rest: list[str], folder: str) -> bool:
    """Note the files that one command changes, and say whether there are any."""
    operands = [word for word in rest if word and not word.startswith("-")]
    sent = [path for path in command.writes if not path.startswith("/dev/")]
    edits, writes, removes = (sent, [], []) if command.appends else ([], sent, [])
    if verb in ("sed", "perl") and any(word.startswith(("-i", "-pi", "--in-place")) for word in rest):
        edits += [word for word in operands[1:] if " " not in word and not _SUBSTITUTION.fullmatch(word)]
        if operands and (swap := _SUBSTITUTION.fullmatch(operands[0])):
            effect.dropped, effect.added = swap[2], swap[3]
    elif verb in ("rm", "rmdir", "unlink"):
        removes = operands
    elif verb in ("mv", "cp") and len(operands) > 1:
        restoring = operands[0].startswith(operands[-1]) or operands[0].endswith((".bak", ".orig"))
        (effect.restores if restoring else writes).append(operands[-1])
        removes = operands[:-1] if verb == "mv" and not restoring else []
    elif verb == "mkdir":
        effect.folders += operands
    elif verb in ("tee", "touch"):
        (edits if "-a" in rest else writes).extend(operands)
    elif verb in ("checkout", "restore", "stash", "reset", "revert"):
        effect.restores += operands or ["."]
    elif verb in ("echo", "printf") and (edits or writes):
        effect.added += " ".join(operands)
    for found, known in ((edits, effect.edits), (writes, effect.writes), (removes, effect.removes)):
        known.extend(posixpath.normpath(posixpath.join(folder, path)) for path in found)
    return bool(edits or writes or removes)
