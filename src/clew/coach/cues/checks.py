"""The cue that stops a call which meets a check that the user has adopted."""

import logging
import posixpath
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

import msgspec

from clew.coach.cue import Advice, Cue, Intent, Situation
from clew.ledger.calls import Action
from clew.ledger.shell import FILE_TOOLS, TABLE, Command
from clew.library.lesson_search import LessonCache
from clew.library.lessons import ANY_PROGRAM, Check, Lesson
from clew.store.store import Store
from clew.store.users import OWNERS, Scope
from clew.words import clip

_LETTERS = re.compile(r"-[a-zA-Z]{1,4}")
_SUBCOMMAND = re.compile(r"[a-z][\w-]*")
ENFORCED = "enforced"
ADVICE_LENGTH = 2000  # characters, which every agent's hooks pass on whole
_STOPPED = "This call was not made. A check stops it, however often it is tried."
logger = logging.getLogger("clew")


def meets(action: Action, check: Check) -> bool:
    """Return whether a call meets every field of a check. Each test reads a bounded part of the call."""
    name, tool = action.call.name.casefold(), check.tool.casefold()
    is_tool = not tool or name == tool or (name.startswith("mcp_") and name.endswith(f"_{tool}"))  # after its server
    runs = (_runs(one, wanted.split()) for one in action.commands for wanted in check.commands)
    changes = (_is_under(pattern, path) for path in action.changed for pattern in check.paths)
    holds = (re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", action.given) for word in check.words)
    return (
        bool(check)
        and is_tool
        and all(holds)
        and (not check.commands or any(runs))
        and (not check.paths or any(changes))
    )


def _runs(command: Command, wanted: Sequence[str]) -> bool:
    """Return whether a command, or a wrapper that starts it, is the wanted one.

    A runner may be the very fix for a missing program, so `uv run pytest` is not `pytest`. `uv run git push` pushes.
    """
    own = (command.program, *command.words)
    names_more = len(wanted) > (3 if wanted[1:2] == ["-m"] else 1)
    forms = [own, *((*wrapper, *own) for wrapper in command.wrappers), *([command.runs] if names_more else [])]
    return any(_is_run(wanted, form) for form in forms)


def _is_run(wanted: Sequence[str], command: Sequence[str]) -> bool:
    """Return whether some words are the wanted ones. The program counts as it is spelt: `python3` may be the fix."""
    if not wanted or wanted[0] not in (command[0], ANY_PROGRAM):
        return False
    given = command[1:]
    first = next((word for word in wanted[1:] if not word.startswith("-")), "")
    is_subcommand = _SUBCOMMAND.fullmatch(first) and wanted[0] not in (*FILE_TOOLS, *TABLE["wrappers"], ANY_PROGRAM)
    return (not is_subcommand or _leads(first, given)) and all(_is_given(word, given) for word in wanted[1:])


def _leads(subcommand: str, given: Sequence[str]) -> bool:
    """Return whether a subcommand is the first word but for options: `git -C a push`, and not `git stash push`."""
    for before, word in pairwise(["", *given]):
        if word == subcommand:
            return True
        if not word.startswith("-") and (before == "-m" or not before.startswith("-")):
            break
    return False


def _is_given(word: str, given: Sequence[str]) -> bool:
    if word in given or (word.startswith("-") and any(one.startswith(f"{word}=") for one in given)):
        return True
    letters = {letter for one in given if _LETTERS.fullmatch(one) for letter in one}  # `-rf` is `-f -r`
    return _LETTERS.fullmatch(word) is not None and letters.issuperset(word)


def _is_under(pattern: str, path: str) -> bool:
    pattern, path = pattern.removeprefix("./").strip("/"), posixpath.normpath(path.replace("\\", "/"))
    return fnmatchcase(f"/{path}/", f"*/{pattern}/*")


def adoption(store: Store, lesson: Lesson) -> str:
    """Return what a person agrees to: that in this store, these calls are stopped with these words."""
    return msgspec.json.encode(["check", ascii(str(store.main.resolve())), lesson.check, lesson.wording]).decode()


class Enforcer(Cue):
    """It speaks every time, and only for a check that this user has adopted. One serves all of a store's runs."""

    name = ENFORCED

    def __init__(self, store: Store, stock: LessonCache, is_trusted: Callable[[str], bool]) -> None:
        self._store, self._stock, self._is_trusted = store, stock, is_trusted
        self._has_looked = False
        self._unadopted: set[str] = set()

    def before(self, situation: Situation, intent: Intent) -> Advice | None:
        return self.objection(intent, situation.scope)

    def objection(self, intent: Intent, scope: Scope = OWNERS) -> Advice | None:
        for lesson in self._lessons() if intent.actions else ():
            check = lesson.check if lesson.status == "active" else None
            if check and any(meets(action, check) for action in intent.actions) and self._is_adopted(lesson):
                if not lesson.is_seen_in(scope):  # it holds for everyone, though its words are the owner's
                    return Advice(lesson.ref, _STOPPED, [], forced=True)
                rule = f"This call was not made. The user enforces a check that stops any call {check}"
                text = f"{rule}, however often it is tried ({lesson.ref}).\n{clip(lesson.told, ADVICE_LENGTH)}"
                return Advice(lesson.ref, text, [lesson.ref], forced=True)
        return None

    def _lessons(self) -> Sequence[Lesson]:
        """Return the lessons. The first look waits for a writer, since there is no earlier one to go by."""
        if self._has_looked:
            return self._stock.lately()
        try:
            return self._stock.active()
        except Exception as error:  # memory never breaks its host
            logger.warning("the lessons could not be read, so no check is enforced: %s", error)
            return []
        finally:
            self._has_looked = True

    def _is_adopted(self, lesson: Lesson) -> bool:
        if self._is_trusted(agreed := adoption(self._store, lesson)):
            return True
        if agreed not in self._unadopted:
            self._unadopted.add(agreed)
            fix = f"`clew promote {lesson.ref} --to check` adopts it"
            logger.warning("a check let a call pass, as it is new here or its lesson has changed; %s", fix)
        return False
