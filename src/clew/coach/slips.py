"""Tell a slip, which is a wrong use of a tool, from a failure in the course of work.

That goes by who complains, when, and about what, and never by the error's wording. A slip is pinned on keys: the parts
of an action that the error blames, such as its program or one word, by which a later action is seen to be like it.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from msgspec import Struct

from clew.ledger.calls import Action
from clew.ledger.english import mentions
from clew.ledger.reading import Attempt
from clew.ledger.results import ENDS_READ, is_exception, opens_with_error, output_lines
from clew.ledger.shell import FILE_TOOLS, WORD_LENGTH, Command, is_path
from clew.store.refs import run_of
from clew.words import ends

# A program would not start; a tool rejected its arguments; a command ran too long; a script died over a name in it.
SlipKind = Literal["refused", "rejected", "hung", "crashed"]
NAME_LENGTH = 4  # characters; a shorter value turns up in an error by chance
SEVERAL = 2  # runs; one that met a slip alone may have brought it about
QUOTED_NAME = re.compile(r"""(?<!\w)['"`]([\w.@/-]{3,})['"`]""")

_COMPLAINT = re.compile(r"(?P<speaker>[^\s:]+)(?: [\w-]+)?(?::(?: line)? ?\d+)?(?::| ERR!| error) (?P<message>.+)")
_SHELL = re.compile(r"-?(?:ba|z|da|fi|k)?sh|\(eval\)")
_ID = re.compile(r"[\w#-]*\d[\w.-]*")
_TRANSIENT = re.compile(  # the tool is not at fault, and nor is the call: trying again is right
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
    kind: SlipKind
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
        """Return whether the program, or the module to be run, was not found."""
        return f"runs {self.culprit}" in self.keys

    @property
    def subject(self) -> str:
        """Return what is equal for the slips of one pitfall, such as a missing program and its missing module."""
        return f"{self.kind} {self.culprit if self.kind == 'refused' and self.culprit else self.error}"


@dataclass(frozen=True)
class Pitfall:
    """One slip, as often as it was met."""

    slips: tuple[Slip, ...]  # newest first

    @property
    def subject(self) -> str:
        return self.slips[0].subject

    @cached_property
    def runs(self) -> list[str]:
        return list(dict.fromkeys(slip.run for slip in self.slips))

    @cached_property
    def support(self) -> int:
        """Count the runs that met it. A crash counts once for a task, since each trial reproduces the same fault."""
        return len({slip.task if slip.kind == "crashed" else slip.run for slip in self.slips})

    @cached_property
    def examples(self) -> list[Slip]:
        """Return the latest slip with each of its errors, the commonest first."""
        errors = Counter(slip.error for slip in self.slips)
        return [next(slip for slip in self.slips if slip.error == error) for error, _ in errors.most_common()]

    @cached_property
    def fix(self) -> Fix | None:
        """Return the latest fix of the kind that worked most often."""
        fixes = [slip.fix for slip in self.slips if slip.fix]
        programs = Counter(fix.program for fix in fixes)
        return max(fixes, key=lambda fix: programs[fix.program], default=None)

    @cached_property
    def signs(self) -> frozenset[str]:
        """Return the keys that came before it in several runs."""
        seen = Counter(sign for _, sign in {(slip.run, sign) for slip in self.slips for sign in slip.signs})
        return frozenset(sign for sign, runs in seen.items() if runs >= SEVERAL)


def gather(slips: Iterable[Slip], least: int = SEVERAL) -> list[Pitfall]:
    """Return the pitfalls that at least so many runs met, the commonest first."""
    groups: defaultdict[str, list[Slip]] = defaultdict(list)
    for slip in slips:
        groups[slip.subject].append(slip)
    pitfalls = (Pitfall(tuple(group)) for group in groups.values())
    return sorted((one for one in pitfalls if one.support >= least), key=lambda one: -one.support)


def keys_of(action: Action, code: Sequence[str]) -> dict[str, None]:
    """Return all that a slip may be pinned on, in order. `code` has the lines of the scripts that the action runs."""
    keys = [f"call {action.identity}"]
    for one in action.commands or [action.main]:
        keys += [f"program {one.program}", *(_word_key(one, word) for word in short_words(one))]
        keys += [f"runs {started(one)}", *_job_keys(one)]
    return dict.fromkeys([*keys, *(f"line {line}" for line in code)])


def started(command: Command) -> str:
    """Return a command's program, or the module that it runs, so that `pytest` and `python -m pytest` are alike."""
    return command.words[1] if command.words[:1] == ("-m",) and len(command.words) > 1 else command.program


def short_words(command: Command) -> list[str]:
    """Return the words that an error may name: options without their values, and no long texts."""
    words = (word.partition("=")[0] if word.startswith("-") else word for word in command.words)
    return [word for word in words if 1 < len(word) <= WORD_LENGTH and "\n" not in word]


def read_slip(attempt: Attempt, code: Sequence[str] = ()) -> Slip | None:
    """Return a call's slip; None for a success, and for ordinary work: no match, a failing test, a reproduction."""
    (status, reason), action, ref = attempt.outcome, attempt.action, attempt.result.ref
    if not reason or status == "refused":
        return None
    if not action.commands:
        return _rejection(attempt)
    if status != "timed out":
        return _refusal(attempt, has_code=bool(code)) or _crash(attempt, code)
    hang = partial(Slip, "hung", ref, action.text, action.main.program, reason)
    if code:  # another run's script of that name is another script
        return hang(ref, ())
    signs = tuple(f"path {posixpath.normpath(word)}" for word in action.main.words if is_path(word))
    keys = (f"call {action.identity}", *(_job_keys(action.main) if len(signs) == 1 else ()))
    return hang(started(action.main), keys, signs=signs)


def _word_key(command: Command, word: str) -> str:
    """Return the key of a program's word. `python` and `python3` are taken for one, as they mostly are."""
    return f"word {command.program.rstrip('0123456789.')} {word}"


def _job_keys(command: Command) -> list[str]:
    """Return a key for each file that a program is set to work on, equal whatever other files come with it."""
    files = [] if command.program in FILE_TOOLS else list(filter(is_path, command.words))
    manner = " ".join(word for word in short_words(command) if word not in files)
    return [f"job {command.program} {manner} {file}" for file in files]


def _refusal(attempt: Attempt, *, has_code: bool) -> Slip | None:
    """Return the slip of a program that would not start.

    A program signs its complaint. One that refuses says so first; `make`, when its tests fail, says so last.
    """
    action, said = attempt.action, output_lines(ends(attempt.output, ENDS_READ))
    usage = bool(said) and said[0].lower().startswith("usage")
    for number, line in enumerate(said):
        if not (found := _COMPLAINT.match(line)):
            continue
        speaker, message = posixpath.basename(found["speaker"]), found["message"]
        first = number == 0 or (usage and number == len(said) - 1)
        own = [one for one in action.commands if speaker in (posixpath.basename(one.program), started(one))]
        by_shell = not own and _SHELL.fullmatch(speaker) is not None
        unsigned = first and speaker.lower() in ("error", "fatal") and not has_code  # a script may print that itself
        if by_shell or (own and (first or speaker in FILE_TOOLS)) or unsigned:
            if _TRANSIENT.search(message) and speaker not in FILE_TOOLS and not by_shell:
                return None
            blamed = _blame(message, own or action.commands, by_shell)
            command, culprit, keys = blamed or (action.main, "", (f"call {action.identity}",))
            error = _ID.sub("0", message)
            return Slip("refused", attempt.result.ref, action.text, command.program, line, error, keys, culprit)
    return None


def _blame(message: str, suspects: Sequence[Command], by_shell: bool) -> tuple[Command, str, tuple[str, ...]] | None:
    """Return the command and the word that an error names, with their keys."""
    named = [(one, word) for one in suspects for word in short_words(one) if mentions(message, word)]
    if named and (not by_shell or any(is_path(word) or one.program == "cd" for one, word in named)):
        command, word = max(named, key=lambda pair: len(pair[1]))
        return command, word, (_word_key(command, word), *([f"runs {word}"] if word == started(command) else []))
    for one in suspects if by_shell else ():
        if mentions(message, one.program):
            return one, one.program, (f"program {one.program}", f"runs {one.program}")
    return None


def _rejection(attempt: Attempt) -> Slip | None:
    """Return the slip of a tool that rejected its arguments. One that prints anything first has got going."""
    action, call = attempt.action, attempt.action.main
    line = "".join(output_lines(attempt.output[:ENDS_READ])[:1])
    if not line or not (attempt.result.failed or opens_with_error(attempt.output)) or _TRANSIENT.search(line):
        return None
    named = {word for word in short_words(call) if len(word) >= NAME_LENGTH and mentions(line, word)}
    culprit = named.pop() if len(named) == 1 else ""
    key = _word_key(call, culprit) if culprit else f"call {action.identity}"
    error = f"{call.program} {_ID.sub('0', line.replace(culprit, '0') if culprit else line)}".replace("errors", "error")
    return Slip("rejected", attempt.result.ref, action.text, call.program, line, error, (key,), culprit)


def _crash(attempt: Attempt, code: Sequence[str]) -> Slip | None:
    """Return a script's crash over a name in it. Until an unrelated task meets it, it may be the fault at hand."""
    action, line = attempt.action, attempt.outcome.reason
    if not is_exception(line) or "Assert" in line.partition(":")[0] or line.startswith("E "):
        return None
    for name in QUOTED_NAME.findall(line):
        if key := next((f"line {one}" for one in code if mentions(one, name)), None):
            signs = key, f"name {name}"
            return Slip(
                "crashed", attempt.result.ref, action.text, action.main.program, line, line, (key,), name, signs
            )
    return None
