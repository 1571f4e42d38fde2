"""Read a tool call: what it runs, reads, writes and removes. A tool acts unless it is known to read."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice, pairwise
from typing import Any, NamedTuple

from clew.decoding import load_json
from clew.ledger.shell import FILE_TOOLS, SCRIPT_READ, TABLE, WORDS_READ, Command, Script, is_path, parse
from clew.store.history import digest
from clew.store.step import Call
from clew.words import LINE_LIMIT, clip, encodable, lines, squeeze, terms

ARGUMENTS_SHOWN = 8
JOB_REACH = 5  # words at the start of a command, among which its job is named

_TOOLS = {trait: frozenset(words) for trait, words in TABLE["tools"].items()}
_FILE_VERBS = _TOOLS["edits"] | _TOOLS["writes"] | _TOOLS["removes"]
_SCRIPT_ARGUMENTS, _COMMENTARY = TABLE["arguments"]["script"], TABLE["arguments"]["commentary"]
_PATTERNS = {name: re.compile(pattern) for name, pattern in TABLE["patterns"].items()}
_JOB = re.compile("|".join(f"(?P<{kind}>{names})" for kind, names in TABLE["jobs"].items()))
ONLY_TELLS = frozenset(("--version", "--help", "--collect-only", "--co", "--list", "--listTests", "--no-run"))
_BACKUPS = (".bak", ".backup", ".orig", ".original", ".old")
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PATCHED = re.compile(r"^(?:\*\*\* (Update|Add|Delete) File: |\+\+\+ b/)(.+)", re.MULTILINE)
# A script's write to a file that it names, by a literal or by a variable.
_FILE = r"""(["'][^"'\n]{1,200}["']|\w{1,60})"""
_OPENED = re.compile(
    rf"""\bopen\({_FILE}, ?(?:mode=)?["'](?:[wa]|r\+)"""
    rf"|\b(?:writeFileSync|to_csv|to_json|to_parquet|savefig)\({_FILE}[,)]"
    rf"|(?:\bPath\({_FILE}\)|(?<![\w.])(\w{{1,60}}))\.write_(?:text|bytes)\("
)
_ASSIGNED = re.compile(
    r"""\b(\w{1,60}) ?= ?(?:(?:pathlib\.)?Path\()?["']([^"'\n]{1,200})["']\)?;?[ \t]*(?:$|(?<=;))""", re.MULTILINE
)
_SUBSTITUTION = re.compile(r"s([/|#@])(.{1,400}?)\1(.{0,400}?)\1g?")
# In Codex's code mode, the one tool runs JavaScript that calls the others.
_CODE_MODE = re.compile(
    r"""tools\.(?:(exec_command)\(\s*\{\s*["']?cmd["']?\s*:|apply_patch\()\s*("(?:[^"\\\n]|\\.)*+")"""
)

Arguments = Sequence[tuple[str, str]]
Effects = Iterator[tuple[str, str]]  # each is a field of `Action`, with one of its paths or a piece of its text


class Effect(NamedTuple):
    field: str
    path: str
    command: Command | None = None  # that has it, in a script


class Job(NamedTuple):
    """A test run, a build, a linter or the like."""

    kind: str  # one of `jobs` in programs.toml
    runner: str  # the words that start it, as in "cargo test"
    targets: frozenset[str]  # the terms of what it is narrowed to; none if it checks everything
    filtered: bool  # an option narrows it further


@dataclass(frozen=True, eq=False)
class Action:
    """What a call does, told apart from what it merely looks at or mentions."""

    call: Call
    tool: tuple[str, ...]  # the words of its name
    arguments: Arguments  # each with its name, without the agent's commentary
    description: str  # one line
    script: str = ""  # for a shell
    commands: tuple[Command, ...] = ()  # of that script
    paths: tuple[str, ...] = ()  # all that it names
    reads: tuple[str, ...] = ()
    edits: tuple[str, ...] = ()  # files changed in place
    writes: tuple[str, ...] = ()  # files written whole, which may be new
    removes: tuple[str, ...] = ()  # files and folders, perhaps as patterns
    restores: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # that it makes
    effects: tuple[Effect, ...] = ()  # all of those but reads, in order
    added: str = ""  # the text that it writes or sends
    dropped: str = ""  # the text that it replaces
    looks: bool = False  # it only reads, searches or plans
    searches: bool = False
    plans: bool = False
    finishes: bool = False  # with it, the agent ends its work

    @cached_property
    def given(self) -> str:
        """Return the text of all its arguments."""
        return "\n".join(value[:SCRIPT_READ] for _, value in self.arguments)

    @property
    def text(self) -> str:
        """Return it as it is quoted: for a shell, without the tool's name."""
        return self.description.partition(": ")[2] if self.script else self.description

    @cached_property
    def identity(self) -> str:
        """Return what is equal for two calls that are the same."""
        return digest(squeeze(self.script) or repr((squeeze(self.call.name), sorted(self.arguments))))

    @property
    def working(self) -> list[Command]:
        """Return the commands that do more than look."""
        return [one for one in self.commands if not one.looks]

    @property
    def guarded(self) -> bool:
        """Return whether a script tests, waits or has a fallback, so that a failure in it is no surprise."""
        return any(one.guarded or one.then == "||" or one.name == "sleep" for one in self.commands)

    @property
    def changed(self) -> tuple[str, ...]:
        return self.edits + self.writes + self.removes

    @property
    def acts(self) -> bool:
        """Return whether it acts on something other than files, so that doing it twice may do harm."""
        return not (self.script or self.looks or self.changed or self.finishes or self.asks or self.delegates)

    @property
    def asks(self) -> bool:
        """Return whether it puts a question to the user."""
        return self.call.name in _TOOLS["asks"]

    @property
    def delegates(self) -> bool:
        return self.call.name in _TOOLS["delegates"]

    @property
    def skill(self) -> str:
        """Return the name of the skill that it loads, by a tool for that or by reading its file."""
        if self.call.name in _TOOLS["loads_skill"] and self.arguments:
            given = dict(self.arguments)
            return _line(given.get("skill") or given.get("name") or self.arguments[0][1])
        return next(
            (path.split("/")[-2] for path in self.reads if path.endswith("/SKILL.md") and not self.searches), ""
        )

    @property
    def shows_result(self) -> bool:
        """Return whether a failure in it would be seen: no filter drops the end of what its work prints."""
        filters = (after for one, after in pairwise(self.commands) if one.then == "|")
        return self.looks or not any(one.is_a("searches") or one.name in ("wc", "head") for one in filters)

    @cached_property
    def installs(self) -> bool:
        return any(one.is_a("installs") for one in self.commands)

    @property
    def enters(self) -> bool:
        """Return whether it may change which programs and modules are found."""
        return self.installs or any(one.is_a("enters") for one in self.commands)

    @cached_property
    def changes(self) -> bool:
        """Return whether it may change what a later try finds."""
        prepares = self.installs or any(one.is_a("alters") for one in self.commands)
        return bool(prepares or self.acts or self.changed or self.folders or self.restores)

    @cached_property
    def main(self) -> Command:
        """Return the last command that does more than handle files. For another tool, that is the call itself."""
        if not self.commands:
            return Command(squeeze(self.call.name), tuple(value for _, value in self.arguments))
        return next((one for one in reversed(self.commands) if one.program not in FILE_TOOLS), self.commands[-1])

    @cached_property
    def pipelines(self) -> list[str]:
        """Return each pipeline of a script, worded as its purpose would be."""
        found = [""]
        for one in (one for one in self.commands if not one.nested):
            found[-1:] = [f"{found[-1]}{one.source} | "] if one.then == "|" else [found[-1] + one.source, ""]
        return [clip(squeeze(f"{self.call.name}: {text}"), 4 * LINE_LIMIT) for text in found if text]

    @cached_property
    def purpose(self) -> str:
        """Return what is equal for two tries at one thing: a script's last pipeline, whose failure is reported."""
        if self.commands and self.commands[-1].body:
            return clip(squeeze(f"{self.call.name}: {self.script[:SCRIPT_READ]}"), 4 * LINE_LIMIT)
        return self.pipelines[-1] if self.pipelines else self.description

    @cached_property
    def jobs(self) -> list[Job]:
        """Return the checks of the work that it runs."""
        if not self.commands:
            return list(filter(None, [read_job(self.tool)] if self.acts else []))
        others = ("looks", "handles_files", "writes", "installs", "version_control")
        return list(filter(None, (read_job(one.runs) for one in self.commands if not any(map(one.is_a, others)))))


@lru_cache(maxsize=16)  # a call is read when it is checked, and again when it comes back in the history
def read_call(call: Call) -> Action:
    arguments, name = _arguments(call), squeeze(call.name[-LINE_LIMIT:])
    tool = tuple(part.lower() for part in _NAME_PART.findall(name.rpartition("__")[2]))
    paths = tuple(_line(value) for key, value in arguments if _PATTERNS["path_argument"].search(key))
    verbs, script = set(tool), _script([value for key, value in arguments if key in _SCRIPT_ARGUMENTS])
    if paths and script.isidentifier():  # an editor's own command, such as "view"
        verbs, script = set(script.split("_")), ""
    patches = [value for _, value in arguments if value.startswith("*** Begin Patch") or "patch" in verbs]
    effects = [effect for patch in patches for effect in _patch_effects(patch)]
    by_commands = list[Effect]()
    if script:
        parsed = parse(script)
        by_commands = [Effect(*effect, command) for command in parsed.commands for effect in _command_effects(command)]
        fields = _shell_fields(name, script, parsed, has_effects=bool(effects or by_commands))
    elif effects or (paths and verbs & _FILE_VERBS):
        effects = effects or list(_editor_effects(verbs, paths, arguments))
        files = tuple(path for field, path in effects if field in ("edits", "writes", "removes"))
        fields = {"description": _line(" ".join([f"{name}:", *files])), "paths": files}
    else:
        fields = _tool_fields(name, " ".join(tool), verbs, arguments) | {"paths": paths}
        fields["looks"] |= not arguments and any(key in _SCRIPT_ARGUMENTS for key, _ in call.values())  # it only waits
        if name in _TOOLS["delegates"] and (title := dict(call.values()).get("description")):
            fields["description"] = _line(f"{name}: {title}")
        effects = [("reads", path) for path in paths] if fields["looks"] else [("added", text) for _, text in arguments]
    gathered, in_order = defaultdict(list), [*(Effect(*effect) for effect in effects), *by_commands]
    fields["effects"] = tuple(one for one in in_order if one.field not in ("added", "dropped", "reads"))
    for field, value, _ in in_order:
        gathered[field].append(value[:SCRIPT_READ])
    for field, values in gathered.items():
        fields[field] = "\n".join(values) if field in ("added", "dropped") else tuple(dict.fromkeys(values))
    return Action(call, tool, arguments, **fields)


def _line(text: str) -> str:
    return clip(squeeze(text[:SCRIPT_READ]), LINE_LIMIT)


def _arguments(call: Call) -> Arguments:
    values = [(name, text) for name, value in call.values() if name not in _COMMENTARY and (text := value.strip())]
    if len(values) != 1 or values[0][0]:
        return values[:WORDS_READ]
    scripts, patches = list[str](), list[str]()
    for is_command, literal in _CODE_MODE.findall(values[0][1]):
        with suppress(ValueError):
            (scripts if is_command else patches).append(encodable(load_json(literal)))
    return [("input", patch) for patch in patches] + [("cmd", "\n".join(scripts))] * bool(scripts) or values


def _script(values: list[str]) -> str:
    """Return the script that a shell is given, as one string or as a list of words."""
    if len(values) == 3 and values[1] in ("-c", "-lc"):
        return values[2]
    return values[0] if len(values) == 1 else shlex.join(values)


def _shell_fields(tool: str, script: str, parsed: Script, *, has_effects: bool) -> dict[str, Any]:
    """Return what is said of a script as a whole. It is described by its first and last lines."""
    shown = [line for line in map(str.strip, parsed.outline.splitlines()) if len(line) > 1 and line[0] != "#"]
    ending = f" … {clip(_line(shown[-1]), LINE_LIMIT // 2)}" if len(shown) > 1 else ""
    looks = parsed.is_whole and not has_effects and all(one.looks for one in parsed.commands)
    read = (
        (one, word)
        for one in parsed.commands
        if one.is_a("reads")
        for word in one.operands[one.is_a("pattern_first") :]
    )
    return {
        "description": f"{tool}: {_line(shown[0] if shown else script)}{ending}",
        "script": script,
        "commands": parsed.commands,
        "paths": tuple(word for one in parsed.commands for word in (one.program, *one.words) if is_path(word)),
        "reads": tuple(one.resolve(word) for one, word in read if is_path(word) and not one.in_place),
        "looks": looks,
        "searches": looks and any(one.is_a("searches") for one in parsed.commands),
        "finishes": bool(_PATTERNS["finishing_script"].match(script)),
    }


def _tool_fields(tool: str, words: str, verbs: set[str], arguments: Arguments) -> dict[str, Any]:
    """Return what is said of a tool that neither runs a script nor changes files. That goes by its name."""
    starts = [(key, next(lines(value[:SCRIPT_READ]), "")) for key, value in arguments[:ARGUMENTS_SHOWN]]
    shown = [f"{key}={start}" if number else start for number, (key, start) in enumerate(starts)]
    shown += ["…"] * (len(arguments) > ARGUMENTS_SHOWN)
    finishes = bool(_PATTERNS["finishing_tool"].fullmatch(words))
    plans = not finishes and bool(_PATTERNS["planning_tool"].fullmatch(words))
    is_inquiry = not verbs & (_TOOLS["changes"] | _FILE_VERBS)
    searches = is_inquiry and bool(verbs & _TOOLS["searches"])
    return {
        "description": _line(" ".join([f"{tool}:", *shown])),
        "looks": plans or searches or (is_inquiry and bool(verbs & _TOOLS["reads"])),
        "searches": searches,
        "plans": plans,
        "finishes": finishes,
    }


def _editor_effects(verbs: set[str], paths: Sequence[str], arguments: Arguments) -> Effects:
    field = next((field for field in ("removes", "writes") if verbs & _TOOLS[field]), "edits")
    yield from ((field, path) for path in paths)
    for name, value in arguments if field != "removes" else ():
        if not (_PATTERNS["path_argument"].search(name) or name in _SCRIPT_ARGUMENTS or value in ("true", "false")):
            yield "dropped" if _PATTERNS["old_text_argument"].match(name) else "added", value


def _patch_effects(patch: str) -> Effects:
    files = _PATCHED.findall(patch)
    for how, path in files:
        yield {"Add": "writes", "Delete": "removes"}.get(how, "edits"), _line(path)
    for line in patch[:SCRIPT_READ].splitlines() if files else ():
        if line[:1] in ("+", "-") and line[1:2] != line[0]:
            yield "added" if line[0] == "+" else "dropped", line[1:]


def _command_effects(command: Command) -> Effects:
    if command.is_a("patches"):
        yield from _patch_effects(command.body or "\n".join(command.words))
    elif command.body and not command.looks:
        yield "added", command.body.strip("\n")
    elif command.name in ("echo", "printf") and command.outputs:
        yield "added", " ".join(command.operands)
    elif command.in_place and (swap := next(filter(None, map(_SUBSTITUTION.fullmatch, command.operands)), None)):
        yield from (("dropped", swap[2]), ("added", swap[3]))
    for field, path in _files(command):
        if "{}" not in path:  # `find` and `xargs` fill that in
            yield field, clip(command.resolve(path), LINE_LIMIT)


def _files(command: Command) -> Effects:
    """Yield what one command does to each file."""
    yield from (("edits" if command.appends else "writes", path) for path in command.outputs)
    operands = command.operands[command.name == "git" :]
    if command.in_place and command.is_a("edits_in_place"):
        scripts = {word for option, word in pairwise(command.runs) if option in ("-e", "-pe")} or operands[:1]
        yield from (("edits", word) for word in operands if word not in scripts)
    elif command.is_a("copies") and len(operands) > 1:
        *sources, target = operands
        if sources[0].endswith(_BACKUPS):
            yield from (("restores", target), *[("removes", sources[0])] * command.is_a("moves"))
            return
        is_folder = target.endswith(("/", ".")) or len(sources) > 1
        yield from (
            ("writes", posixpath.join(target, posixpath.basename(one)) if is_folder else target) for one in sources
        )
        yield from (("removes", one) for one in sources if command.is_a("moves"))
    elif command.is_a("restores"):
        yield from (("restores", path) for path in operands or ["."])
    elif command.is_a("interprets") and command.runs[1:2] in ((), ("-",), ("-c",), ("-e",)):
        yield from written_by("\n".join([command.body, *command.words]))
    for trait, field in (("removes", "removes"), ("makes_folders", "folders"), ("writes", "writes")):
        if command.is_a(trait):
            yield from (("edits" if field == "writes" and "-a" in command.words else field, path) for path in operands)


def written_by(code: str) -> Effects:
    """Yield the files that a patch, or a script in Python or JavaScript, changes, as far as it spells them out."""
    yield from (
        ("edits", path) for path in re.findall(r"^\+\+\+ (?:b/)?(?!/dev/)(\S+)", code, re.MULTILINE)[:WORDS_READ]
    )
    for found in islice(_OPENED.finditer(code), ARGUMENTS_SHOWN):
        name = found[found.lastindex or 0]
        values = [one[2] for one in _ASSIGNED.finditer(code, 0, found.start()) if one[1] == name]
        path = name[1:-1] if name[0] in "'\"" else values[-1] if values else ""
        if path and (path[0] == "/" or "chdir" not in code):
            keeps = found[0][-1] in "a+" or re.search(
                r"\bread(?:lines|_text|FileSync)?\(|\.load\(", code[: found.start()]
            )
            yield "edits" if keeps else "writes", path


def read_job(words: Sequence[str]) -> Job | None:
    """Return the check of the work that a command's words name, if any."""
    filters = TABLE["job_options"]["filters"]
    for at, word in enumerate(words[:JOB_REACH] if ONLY_TELLS.isdisjoint(words) else ()):
        if (named := _JOB.fullmatch(word.rpartition("/")[2][:80])) and named.lastgroup:
            rest = ["", *words[at + (named.lastgroup != "script") :]]
            targets = " ".join(word for option, word in pairwise(rest) if word[:1] != "-" and option not in filters)
            is_filtered = any(word.partition("=")[0] in filters for word in rest)
            named_terms = frozenset(terms(targets)) - {"test", "py", "run", "check"}
            return Job(named.lastgroup, " ".join(words[: at + 1]), named_terms, is_filtered)
    return None
