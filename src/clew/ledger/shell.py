"""Parse a shell script into its commands. Nothing is expanded or run, and any input takes bounded time."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from clew.decoding import load_toml

if TYPE_CHECKING:
    from tree_sitter import Language, Node

TABLE = load_toml(Path(__file__).with_name("programs.toml").read_bytes())
SCRIPT_READ = 20_000  # characters, apart from here-documents; and of each of those
OPERATORS_READ = 1500  # the parser's time grows with the square of their number
COMMANDS_READ = 40
WORDS_READ = 60  # of one command
WORD_LENGTH = 160  # characters; a longer argument is content, and not a name
NESTING = 2  # scripts within scripts that are looked into
FILE_TOOLS = frozenset(TABLE["programs"]["reads"] + TABLE["programs"]["handles_files"])

_TRAITS = {trait: frozenset(programs) for trait, programs in TABLE["programs"].items()}
_HEREDOC = re.compile(rb"""(?<!<)<<-?[ \t]*(["'\\]?)([\w.-]{1,80})""")
_OPERATOR = re.compile(rb"[|;&(){<>]")
_ACTING = re.compile(TABLE["patterns"]["acting_command"])
_SETTING = re.compile(r"\w+=")
_RUNS_SCRIPT = re.compile(r"-[a-z]{0,3}c")
_SUBCOMMAND = re.compile(r"[a-z][\w-]*")
_PATH = re.compile(r"[\w@+~.-]*/[\w@+./-]*|[\w@+.-]*\.[a-z]\w{0,7}")
_INSTALLED = re.compile(r"^(?:.*[^.])?/\.?s?bin/(?!test$)")
_SIMPLE = {"command", "declaration_command", "unset_command", "test_command"}
_SUBSTITUTIONS = {"command_substitution", "process_substitution"}
_CONTROL = {"if_statement", "while_statement", "for_statement", "c_style_for_statement", "case_statement"}
_CONTROL |= {"negated_command", "function_definition"}
_JOINS = {"&&": "&&", "||": "||", "|": "|", "|&": "|", ";": ";", "&": "&"}


class Command(NamedTuple):
    """A simple command. A call of a tool other than a shell can be seen as one too: the tool and its values."""

    program: str  # as it is spelt, after any wrappers
    words: tuple[str, ...]  # those after the program, without their quotes
    wrappers: tuple[tuple[str, ...], ...] = ()  # what starts it, outermost first, as in ("sudo", "-u", "app")
    runs: tuple[str, ...] = ()  # the program and words that it comes to, after a runner such as `uv run` or `python -m`
    name: str = ""  # of that program, without folder or version
    subcommand: str = ""  # as `pull` is of `git pull`; any first operand that looks like one
    settings: tuple[str, ...] = ()  # of environment variables, as in "CI=1"
    outputs: tuple[str, ...] = ()  # the files that its output is sent to
    appends: bool = False  # to those
    body: str = ""  # of its here-document
    then: str = "\n"  # the operator after it
    folder: str = ""  # that the script has moved to
    guarded: bool = False  # it is part of a condition, a loop or a function
    nested: bool = False  # it is substituted into another command
    typed: tuple[str, ...] = ()  # all its words and redirections, as they were typed

    @property
    def text(self) -> str:
        return " ".join([self.program, *self.words])

    @property
    def source(self) -> str:
        return " ".join(self.typed)

    @property
    def operands(self) -> list[str]:
        """Return the words of what it runs that are not options."""
        return [word for word in self.runs[1:] if word and word[0] != "-"]

    @property
    def in_place(self) -> bool:
        """Return whether an option makes it change the files that it would otherwise only read."""
        options = tuple(TABLE["changing_options"].get(self.name, ()))
        return bool(options) and any(word.startswith(options) for word in self.runs)

    @property
    def looks(self) -> bool:
        return self.is_a("looks") and not self.outputs and not self.in_place

    @property
    def acts(self) -> bool:
        """Return whether it is known to act beyond the working files, as a commit, a push or an install does."""
        is_acting = self.is_a("installs") or _ACTING.match(" ".join([self.name, *self.runs[1:]]))
        return bool(is_acting) and not {"--dry-run", "--help", "--abort", "list", "show"} & set(self.words)

    def is_a(self, trait: str) -> bool:
        """Return whether `programs.toml` gives it a trait."""
        return self.name in _TRAITS[trait] or f"{self.name} {self.subcommand}" in _TRAITS[trait]

    def resolve(self, path: str) -> str:
        """Return a path that it names, as seen from where the script started."""
        return posixpath.normpath(posixpath.join(self.folder, path))


class Script(NamedTuple):
    commands: tuple[Command, ...]  # in the order in which they start
    outline: str  # its text, without the bodies of here-documents
    is_whole: bool  # all of it was read, and its syntax is right


def parse(script: str, depth: int = NESTING) -> Script:
    """Return a script's commands, with those in its loops, substitutions and inner shells."""
    from tree_sitter import Parser  # a run with no shell never loads it

    outline, bodies = _lift_heredocs(script.encode(errors="replace").replace(b"\0", b"?"))
    last = next(islice(_OPERATOR.finditer(outline, 0, SCRIPT_READ), OPERATORS_READ, None), None)
    end = last.start() if last else SCRIPT_READ
    source = re.sub(rb"<<[<-]?", lambda found: b"<".ljust(len(found[0])), outline[:end])  # as if read from a file
    root = Parser(_bash()).parse(source).root_node
    found = tuple(islice(_Walk(outline, bodies, depth).commands(root), COMMANDS_READ))
    is_whole = len(outline) <= end and len(found) < COMMANDS_READ and not root.has_error
    return Script(found, outline.decode(errors="replace"), is_whole)


def commands(script: str) -> tuple[Command, ...]:
    return parse(script).commands


def is_path(word: str) -> bool:
    return len(word) <= WORD_LENGTH and _PATH.fullmatch(word) is not None


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


class _Heredoc(NamedTuple):
    text: str
    expands: bool  # its delimiter is not quoted, so the shell runs the substitutions in it


def _lift_heredocs(script: bytes) -> tuple[bytes, dict[int, _Heredoc]]:
    """Return a script without its here-documents' bodies, and the bodies by the offsets of their operators.

    The grammar ends a body at any line that starts like its delimiter, and a long body would hide what follows it.
    """
    bodies, at = {}, 0
    for _ in range(COMMANDS_READ):
        if not (opening := _HEREDOC.search(script, at)):
            break
        quote, delimiter, at = opening[1], opening[2], opening.end()
        start = script.find(b"\n", at) + 1 or len(script)
        closing = re.compile(rb"^[ \t]*%b[ \t\r]*$\n?" % re.escape(delimiter), re.MULTILINE).search(script, start)
        line = script[script.rfind(b"\n", 0, opening.start()) + 1 : opening.start()]
        is_enclosed = line.count(b'"') % 2 or line.count(b"'") % 2 or line.count(b"((") > line.count(b"))")
        if closing or ((quote or delimiter.isupper()) and not is_enclosed):  # else it is a shift, or quoted text
            body = script[start : closing.start() if closing else None][:SCRIPT_READ]
            bodies[opening.start()] = _Heredoc(body.decode(errors="replace"), expands=not quote)
            script = script[:start] + (script[closing.end() :] if closing else b"")
    return script, bodies


class _Place(NamedTuple):
    """What a node of the syntax tree takes from those above it."""

    folder: list[str]  # of one item, which a `cd` changes for all that share it
    redirects: tuple["Node", ...] = ()
    then: str = "\n"
    guarded: bool = False
    nested: bool = False


@dataclass(frozen=True)
class _Walk:
    outline: bytes
    bodies: dict[int, _Heredoc]
    depth: int

    def commands(self, root: "Node") -> Iterator[Command]:
        """Yield the commands of a tree, which may be too deep for recursion."""
        waiting = [(root, _Place([""]), False)]
        while waiting:
            node, place, is_ready = waiting.pop()
            if is_ready:
                yield from self._simple(node, place)
            elif node.type in _SIMPLE:
                waiting.append((node, place, True))
                if re.search(r"\$\(|[<>]\(|`", self._typed(node)):  # what is substituted runs first
                    waiting += [
                        (child, _Place(place.folder, guarded=place.guarded), False) for child in node.children[::-1]
                    ]
            elif node.child_count:
                waiting += [(child, within, False) for child, within in _parts(node, place)][::-1]

    def _simple(self, node: "Node", place: _Place) -> Iterator[Command]:
        parts = [child for child in node.children if not child.type.endswith("_redirect")][: 2 * WORDS_READ]
        argv, typed = [_unquoted(self._typed(part)) for part in parts], [self._typed(part) for part in parts]
        outputs, appends, body = list[str](), False, _Heredoc("", False)
        for redirect in (*(child for child in node.children if child.type.endswith("_redirect")), *place.redirects):
            # The grammar takes the words after a redirection's target for more targets.
            target, *more = redirect.children_by_field_name("destination") or [redirect.children[-1]]
            operator = self.outline[redirect.start_byte : target.start_byte].decode(errors="replace").strip(" \t")
            file = _unquoted(self._typed(target))
            if operator.endswith((">", ">|")) and file and not file.startswith(("/dev/", ">(")):
                outputs, appends = [*outputs, file], appends or operator.endswith(">>")
            body = self.bodies.get(redirect.start_byte, body)
            argv += [_unquoted(self._typed(word)) for word in more]
            typed += [operator + file] if operator.endswith("&") else [operator, self._typed(target)]
            typed += map(self._typed, more)
        if not (command := command_of(argv)):
            return
        if body.expands and self.depth and ("$(" in body.text or "`" in body.text):
            inner = parse('_="{}"'.format(body.text.replace('"', "")), self.depth - 1).commands
            yield from (one._replace(folder=place.folder[0]) for one in inner)
        command = command._replace(
            outputs=tuple(outputs), appends=appends, body=body.text, typed=tuple(typed), folder=place.folder[0]
        )._replace(then=place.then, guarded=place.guarded, nested=place.nested)
        yield from _started_by(command, self.depth)
        if command.name in ("cd", "pushd"):
            place.folder[0] = command.resolve(command.operands[0]) if command.operands else ""

    def _typed(self, node: "Node") -> str:
        return self.outline[node.start_byte : node.end_byte].decode(errors="replace")


def _parts(node: "Node", place: _Place) -> Iterator[tuple["Node", _Place]]:
    """Yield a node's children. The last one takes the redirections and the operator that follow the whole."""
    if node.type in _SUBSTITUTIONS:
        place = _Place([*place.folder], guarded=place.guarded, nested=True)
    elif node.type == "subshell":
        place = place._replace(folder=[*place.folder])
    elif node.type in _CONTROL:
        place = place._replace(guarded=True)
    children = node.children
    if node.type == "redirected_statement":
        redirects = (*(child for child in children if child.type.endswith("_redirect")), *place.redirects)
        yield children[0], place._replace(redirects=redirects)
        return
    last = next((child for child in reversed(children) if child.is_named and child.type != "comment"), None)
    for child, following in zip(children, [*children[1:], None], strict=True):
        join = _JOINS.get(following.type, "") if following else ""
        if child is last:
            yield child, place._replace(then=join) if join == "&" else place
        elif child.is_named:
            yield child, place._replace(redirects=(), then=join or "\n")


def command_of(argv: Sequence[str]) -> Command | None:
    """Return the command that some words make, seen through its settings and wrappers."""
    settings, wrappers, runs = list[str](), list[tuple[str, ...]](), tuple(argv)
    own: tuple[str, ...] = ()  # from the first runner on
    while runs:
        taken, is_runner = _wrapping(runs)
        if not own and _SETTING.match(runs[0]):
            settings, runs = [*settings, runs[0]], runs[1:]
        elif not taken:
            break
        elif is_runner or own:
            own, runs = own or runs, runs[taken:]
        else:
            wrappers, runs = [*wrappers, runs[:taken]], runs[taken:]
    if not runs:
        return None
    own, name = (own or runs)[:WORDS_READ], _name(runs[0])
    leading = TABLE["leading_options"].get(name, ())
    first = next((word for before, word in pairwise(runs) if word[:1] != "-" and before not in leading), "")
    subcommand = first if name not in FILE_TOOLS and _SUBCOMMAND.fullmatch(first) else ""
    return Command(own[0], own[1:], tuple(wrappers), runs[:WORDS_READ], name, subcommand, tuple(settings))


def _wrapping(argv: tuple[str, ...]) -> tuple[int, bool]:
    """Return how many words at the start only start the rest, and whether they are a runner."""
    name = _name(argv[0])
    key = next((key for key in (" ".join([name, *argv[1:2]]), name) if key in TABLE["wrappers"]), None)
    if key is None:
        return 0, False
    wrapper, at = TABLE["wrappers"][key], len(key.split())
    while at < len(argv) and argv[at].startswith("-"):
        if argv[at] in wrapper.get("unless", ()):
            return 0, False
        at += 2 if argv[at] in wrapper.get("options", ()) else 1
    at += wrapper.get("operands", 0)
    return at if at < len(argv) else 0, wrapper.get("runner", False)


def _started_by(command: Command, depth: int) -> Iterator[Command]:
    """Yield a command, or in its place those of the script that it hands to a shell. `find` may start one more."""
    script = ""
    if command.is_a("shell"):
        given = (word for option, word in pairwise(command.runs) if _RUNS_SCRIPT.fullmatch(option))
        script = next(given, "" if command.operands else command.body)
    elif command.name == "eval":
        script = " ".join(command.words)
    inner = parse(script, depth - 1).commands if script and depth else ()
    if not inner:
        yield command
    if command.name == "find" and (at := next((at for at, word in enumerate(command.words) if "-exec" in word), 0)):
        inner = tuple(filter(None, [command_of(command.words[at + 1 : -1])]))
    starter = (*command.wrappers, tuple(word for word in (command.program, *command.words) if word != script))
    for one in inner:
        if one is inner[-1]:
            one = one._replace(then=command.then, outputs=one.outputs + command.outputs)
        yield one._replace(
            wrappers=starter + one.wrappers,
            folder=command.resolve(one.folder) if one.folder else command.folder,
            guarded=one.guarded or command.guarded,
            nested=one.nested or command.nested or command.name == "find",
        )


def _name(program: str) -> str:
    """Return a program's name without its folder and version. A project's own `bin/test` is not the shell's `test`."""
    name = _INSTALLED.sub("", program[:WORD_LENGTH])
    return name.rstrip("0123456789.") or name


def _unquoted(word: str) -> str:
    if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" and word.count(word[0]) == 2:
        return word[1:-1]
    if "$(" in word or not re.search(r"""["'\\]""", word):
        return word[1:-1] if len(word) > 1 and word[0] == word[-1] == '"' else word
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word
