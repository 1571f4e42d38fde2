"""The cues of lessons: one gives a lesson that fits, and one stops a call that meets an adopted check."""

import logging
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise

import msgspec

from clew.coach.cue import OPENING_STEPS, REMINDER_LENGTH, Advice, Cue, Intent, Situation, Verdict
from clew.coach.slips import read_slip
from clew.ledger.calls import Action
from clew.ledger.reading import Attempt, attempts_in
from clew.ledger.shell import FILE_TOOLS, TABLE, Command, commands, is_path
from clew.ledger.speakers import evidence_in, is_from_user
from clew.library.lessons import ANY_PROGRAM, Check, Lesson, LessonCache
from clew.store.history import digest
from clew.store.records import ReminderRecord
from clew.store.step import Step
from clew.store.store import Store
from clew.store.users import OWNERS, Scope
from clew.words import clip, sentences

_SPAN = re.compile(r"`([^`\n]+)`|^> ?(.+)", re.MULTILINE)
_CLAUSE_END = re.compile(r"[.;,!] |: (?=\w)")
_AGAINST = re.compile(r"\b(?:not|no|never|avoid|stop|without|instead of|rather than|in place of)\b|n['’]t\b", re.I)
_PLACEHOLDER = re.compile(r"<[\w -]+>|\b[A-Z]{3,}\b(?![=\w])|…|\.\.\.")
MOST_TOLD = 3  # lessons in a run
LATEST_STEPS = 12  # among which are the agent's last reply and the results of all its calls
MESSAGE_READ = 2000  # characters; the rest of a longer one is mostly pasted
JUDGED_WITHIN = 24  # steps after a reminder; what the agent does later is no longer the lesson's doing

_LETTERS = re.compile(r"-[a-zA-Z]{1,4}")
_SUBCOMMAND = re.compile(r"[a-z][\w-]*")
ENFORCED = "enforced"
ADVICE_LENGTH = 2000  # characters, which every agent's hooks pass on whole
_STOPPED = "This call was not made. A check stops it, however often it is tried."
logger = logging.getLogger("clew")


def remedies(advice: str) -> list[Command]:
    """Return the commands that advice recommends, without the files and placeholders that differ by task."""
    found, end = list[Command](), 0
    for span in _SPAN.finditer(advice):
        lead, end = _CLAUSE_END.split(advice[end : span.start()])[-1], span.end()
        if not _AGAINST.search(lead):
            found += commands(_PLACEHOLDER.sub("", span[1] or span[2]))
    own = (one for one in found if one.program not in FILE_TOOLS and not one.program.endswith(":"))  # as an error opens
    return [Command(one.program, _lasting_words(one)) for one in own]


def tries_at(advised: Sequence[Command], steps: Iterable[Step]) -> Iterator[Attempt]:
    """Yield the attempts that may follow one of these commands. Only those are read, since that is the slow part."""
    signs = [max((one.program, *one.words), key=len) for one in advised]
    return attempts_in(one for one in steps if one.role != "assistant" or any(map(one.full_text.__contains__, signs)))


def verdict_on(advised: Sequence[Command], attempts: Iterable[Attempt]) -> Verdict | None:
    """Judge advice. It misfired if it never worked and the error blames one of its words; a test may fail."""
    verdict: Verdict | None = None
    for attempt in attempts:
        ran = attempt.action.commands or [attempt.action.main]
        if followed := [remedy for remedy in advised if any(_follows(one, remedy) for one in ran)]:
            slip = read_slip(attempt)
            if slip is None:
                return "heeded"
            if any(slip.culprit in (one.program, *one.words) for one in followed):
                verdict = "misfired"
    return verdict


def _lasting_words(command: Command) -> tuple[str, ...]:
    script = command.words[:1] if command.is_a("interprets") else ()
    return tuple(word for word in command.words if word in script or not is_path(word))


def _follows(command: Command, remedy: Command) -> bool:
    same_program = command.program.removeprefix("./") == remedy.program.removeprefix("./")
    return same_program and set(remedy.words) <= set(command.words)


class LessonCue(Cue):
    name = "lesson"

    def __init__(self, stock: LessonCache, pitfall: Cue) -> None:
        self._stock = stock
        self._pitfall = pitfall

    def after(self, situation: Situation) -> Iterator[Advice]:
        if not situation.archive or not self._stock.lately():
            return
        trace = situation.trace
        if sum(one.cue == self.name for one in trace.reminders) >= MOST_TOLD:
            return
        for text, error in _news(situation):
            lesson = self._stock.triggers().met_by(text, error, partial(_is_at_hand, situation.steps), situation.scope)
            if lesson and not _was_given(lesson, situation) and not self._is_pitfall(lesson, situation):
                yield Advice(lesson.wording, _worded(lesson), [lesson.ref], lasting=True)
                return

    def judge(self, situation: Situation, reminder: ReminderRecord) -> Verdict | None:
        if len(situation.trace.order) - reminder.position > JUDGED_WITHIN:
            return None
        lesson = next((one for one in self._stock.lately() if digest(one.wording) == reminder.subject), None)
        advised = remedies(lesson.advice) if lesson else []
        return verdict_on(advised, situation.since(reminder.position))

    def _is_pitfall(self, lesson: Lesson, situation: Situation) -> bool:
        """Return whether that cue has told the same, or is about to."""
        told = [one for one in situation.trace.reminders if one.cue == self._pitfall.name]
        said: list[ReminderRecord | Advice] = [*told, *self._pitfall.after(situation)]
        sources = {source.ref for source in lesson.sources}
        advised = [remedy.text for remedy in remedies(lesson.advice)]
        return any(not sources.isdisjoint(one.cites) or any(text in one.text for text in advised) for one in said)


def _news(situation: Situation) -> Iterator[tuple[str, str]]:
    """Yield the user's sentences since the agent's last reply, and each call that failed, with its error."""
    latest = situation.steps[-LATEST_STEPS:]
    reply = next((at for at in reversed(range(len(latest))) if latest[at].role == "assistant"), 0)
    for step in reversed(latest[reply:]):
        if is_from_user(step):
            yield from ((sentence, "") for sentence in sentences(evidence_in(step)[:MESSAGE_READ]))
    for attempt in situation.latest():
        if attempt.outcome.reason:
            yield f"running {attempt.action.description} fails with an error", attempt.outcome.reason


def _is_at_hand(steps: Sequence[Step], project: str) -> bool:
    """Return whether the run works in a folder of that name, or the user has named it."""
    latest = steps[-LATEST_STEPS:]
    said = (step.text[:MESSAGE_READ].lower() for step in (*steps[:OPENING_STEPS], *latest) if step.role == "user")
    calls = (call.arguments for step in latest for call in step.calls)
    return any(f"{project}/" in call for call in calls) or any(project.lower() in text for text in said)


def _was_given(lesson: Lesson, situation: Situation) -> bool:
    trace = situation.trace
    given = [*trace.doses.values(), *trace.notes.values()]
    return any(lesson.ref in one.cites for one in given) or any(lesson.ref in one.cites for one in trace.reminders)


def _worded(lesson: Lesson) -> str:
    """Return a lesson as it is told. Where room is short its trigger is left out, as the agent is looking at it."""
    heading = f"A lesson from earlier runs ({lesson.ref}):\n"
    return heading + (lesson.told if len(heading + lesson.told) <= REMINDER_LENGTH else lesson.advice)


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
