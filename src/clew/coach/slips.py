"""Tell a slip, which is a wrong use of a tool, from a failure in the course of work."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from msgspec import Struct

from clew.coach import shapes
from clew.coach.shapes import FILE_TOOLS, Shape, is_path, short_words
from clew.ledger.reading import Attempt
from clew.ledger.results import ENDS_READ, hang_notice, is_exception, opens_with_error, output_lines
from clew.ledger.shell import Command
from clew.ledger.speakers import evidence_in
from clew.store.refs import run_of
from clew.words import LINE_LIMIT, ends

# A program would not start; a tool rejected its arguments; a command ran too long; a script died over a name in it.
Kind = Literal["refused", "rejected", "hung", "crashed"]
NAME_LENGTH = 4  # characters; a shorter value turns up in an error by chance

_COMPLAINT = re.compile(r"(?P<speaker>[^\s:]+)(?: [\w-]+)?(?::(?: line)? ?\d+)?(?::| ERR!| error) (?P<message>.+)")
_SHELL = re.compile(r"-?(?:ba|z|da|fi|k)?sh|\(eval\)")
_ANYONE = {"error", "fatal"}
_QUOTED = re.compile(r"""(?<!\w)['"`]([\w.@/-]{3,})['"`]""")
_ID = re.compile(r"[\w#-]*\d[\w.-]*")
_PASSING = re.compile(  # the tool is not at fault, and nor is the call: trying again is right
    r"\b(?:(?:status|code|http)\W{0,3}(?:429|50[234])|again|retry|later|busy|temporar\w+|unavailable|overloaded"
    r"|rate.?limit\w*|too many requests|time[d ]*out|not (?:yet )?ready|in progress|still \w+ing|connect\w*"
    r"|interrupted|sibling)\b",
    re.IGNORECASE,
)


class Fix(Struct, frozen=True):
    text: str  # the action that worked instead, or the change after which the same one worked
    ref: str
    program: str
    prepares: bool = False  # it is such a change
    then: str = ""  # how the call differed after that change, if it did


class Slip(Struct, frozen=True):
    kind: Kind
    ref: str  # of the result
    action: str
    program: str
    line: str  # the error, verbatim
    error: str  # equal for two lines that say the same
    keys: tuple[str, ...]  # an action with the first would slip likewise; one with a later one well may
    culprit: str = ""  # the word of the action that the error names
    signs: tuple[str, ...] = ()  # keys of the actions that come just before such a one
    fix: Fix | None = None
    task: str = ""  # a digest
    sources: tuple[str, ...] = ()  # refs of the call, and of the step that wrote the line that is blamed
    plain: bool = False  # the agent's very next action was the fix
    passed: bool = False  # it went away with no cause in sight, so it says nothing of other runs

    @property
    def run(self) -> str:
        return run_of(self.ref)

    @property
    def never_started(self) -> bool:
        """Whether the program, or the module to be run, was not found."""
        return shapes.runs_key(self.culprit) in self.keys

    @property
    def subject(self) -> str:
        """Equal for the slips that make one pitfall, as a missing program and the missing module of its name do."""
        return f"{self.kind} {self.culprit if self.kind == 'refused' and self.culprit else self.error}"


def read_slip(attempt: Attempt, shape: Shape) -> Slip | None:
    """None for a success, and for a failure in the course of work: no match, a failing test, a reproduction."""
    if not attempt.reason:
        return None
    text, ref = evidence_in(attempt.result), attempt.result.ref
    if not shape.shell:  # a tool that prints anything before its error has got going
        opening = output_lines(text[:ENDS_READ])[:1] if opens_with_error(text) else []
        return _rejection(ref, opening[0], shape) if opening else None
    if hang_notice(text):
        program = shape.main.program
        if shape.code:  # another run's script of that name is another script
            return Slip("hung", ref, shape.text, program, attempt.reason, ref, ())
        error, signs = shapes.what_runs(shape.main), tuple(map(shapes.path_key, filter(is_path, shape.main.words)))
        keys = (shape.whole, *(shapes.job_keys(shape.main) if len(signs) == 1 else ()))
        return Slip("hung", ref, shape.text, program, attempt.reason, error, keys, signs=signs)
    said = output_lines(ends(text, ENDS_READ))
    return _refusal(ref, said, shape) or _crash(ref, attempt.reason, shape)


def signs_in(shape: Shape) -> set[str]:
    """What an action shows of those to come: its tools and files, and the lines and names in the scripts it writes."""
    written = [line for text in shape.writes.values() for line in shapes.code_lines(text)[: shapes.LINES_READ]]
    named = (f"name {name}" for line in written for name in _QUOTED.findall(line))
    return {*shape.keys, *map(shapes.path_key, shape.paths), *map(shapes.line_key, written), *named}


def mentions(text: str, word: str) -> bool:
    if word not in text or len(word) > LINE_LIMIT:  # so long a one is there by no chance, and is slow as a pattern
        return word in text
    return re.search(rf"(?<![\w.-]){re.escape(word)}(?![\w-]|/\w)", text) is not None


def _refusal(ref: str, said: list[str], shape: Shape) -> Slip | None:
    """A program signs its complaint. One that refuses says so first; `make`, when its tests fail, says so last."""
    usage = bool(said) and said[0].lower().startswith("usage")
    for number, line in enumerate(said):
        if not (found := _COMPLAINT.match(line)):
            continue
        speaker, message = posixpath.basename(found["speaker"]), found["message"]
        first = number == 0 or (usage and number == len(said) - 1)
        own = [one for one in shape.commands if speaker in (posixpath.basename(one.program), shapes.what_runs(one))]
        by_shell = not own and _SHELL.fullmatch(speaker) is not None
        unsigned = first and speaker.lower() in _ANYONE and not shape.code  # the agent's own script may print that
        if by_shell or (own and (first or speaker in FILE_TOOLS)) or unsigned:
            if _PASSING.search(message) and speaker not in FILE_TOOLS and not by_shell:
                return None
            command, culprit, keys = _blame(message, own or shape.commands, by_shell) or (shape.main, "", ())
            error = _ID.sub("0", message)
            return Slip("refused", ref, shape.text, command.program, line, error, keys or (shape.whole,), culprit)
    return None


def _blame(message: str, suspects: list[Command], by_shell: bool) -> tuple[Command, str, tuple[str, ...]] | None:
    named = [(one, word) for one in suspects for word in short_words(one) if mentions(message, word)]
    if named and not (by_shell and not any(is_path(word) or one.program == "cd" for one, word in named)):
        command, word = max(named, key=lambda pair: len(pair[1]))
        started = (shapes.runs_key(word),) if word == shapes.what_runs(command) else ()
        return command, word, (shapes.word_key(command.program, word), *started)
    for one in suspects if by_shell else ():
        if mentions(message, one.program):
            return one, one.program, (shapes.program_key(one.program), shapes.runs_key(one.program))
    return None


def _rejection(ref: str, line: str, shape: Shape) -> Slip | None:
    if _PASSING.search(line):
        return None
    tool = shape.main.program
    named = {word for word in short_words(shape.main) if len(word) >= NAME_LENGTH and mentions(line, word)}
    culprit = named.pop() if len(named) == 1 else ""
    key = shapes.word_key(tool, culprit) if culprit else shape.whole
    error = f"{tool} {_ID.sub('0', line.replace(culprit, '0') if culprit else line)}".replace("errors", "error")
    return Slip("rejected", ref, shape.text, tool, line, error, (key,), culprit)


def _crash(ref: str, line: str, shape: Shape) -> Slip | None:
    """Only its return in an unrelated task shows that this is a slip, and not the very fault being worked on."""
    if not is_exception(line) or "Assert" in line.partition(":")[0] or line.startswith("E "):
        return None
    for name in _QUOTED.findall(line):
        if blamed := next((code for code in shape.code if mentions(code, name)), None):
            keys, signs = (shapes.line_key(blamed),), (shapes.line_key(blamed), f"name {name}")
            return Slip("crashed", ref, shape.text, shape.main.program, line, line, keys, name, signs)
    return None


SEVERAL = 2  # runs; one that met a slip alone may have brought it about


@dataclass(frozen=True)
class Pitfall:
    slips: tuple[Slip, ...]  # newest first

    @property
    def subject(self) -> str:
        return self.slips[0].subject

    @cached_property
    def runs(self) -> list[str]:
        return list(dict.fromkeys(slip.run for slip in self.slips))

    @cached_property
    def support(self) -> int:
        """The runs that met it. A crash counts once for a task, since each trial of that reproduces the same fault."""
        return len({slip.task if slip.kind == "crashed" else slip.run for slip in self.slips})

    @cached_property
    def examples(self) -> list[Slip]:
        """The latest of each of its errors, the commonest first."""
        errors = Counter(slip.error for slip in self.slips)
        return [next(slip for slip in self.slips if slip.error == error) for error, _ in errors.most_common()]

    @cached_property
    def fix(self) -> Fix | None:
        """The latest of the kind that worked most often."""
        fixes = [slip.fix for slip in self.slips if slip.fix]
        programs = Counter(fix.program for fix in fixes)
        return max(fixes, key=lambda fix: programs[fix.program], default=None)

    @cached_property
    def signs(self) -> frozenset[str]:
        """What came before it in several runs."""
        seen = Counter(sign for _, sign in {(slip.run, sign) for slip in self.slips for sign in slip.signs})
        return frozenset(sign for sign, runs in seen.items() if runs >= SEVERAL)


def gather(slips: Iterable[Slip], least: int = SEVERAL) -> list[Pitfall]:
    """Those that at least so many runs met, the commonest first."""
    groups: defaultdict[str, list[Slip]] = defaultdict(list)
    for slip in slips:
        groups[slip.subject].append(slip)
    pitfalls = (Pitfall(tuple(group)) for group in groups.values())
    return sorted((one for one in pitfalls if one.support >= least), key=lambda one: -one.support)
