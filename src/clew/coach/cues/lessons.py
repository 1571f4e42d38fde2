"""The cue that tells a lesson which fits what the user has just said, or what has just failed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from clew.coach.cue import OPENING_STEPS, REMINDER_LENGTH, Advice, Cue, Situation, Verdict
from clew.coach.slips import read_slip
from clew.ledger.reading import Attempt, attempts_in
from clew.ledger.shell import FILE_TOOLS, Command, commands, is_path
from clew.ledger.speakers import evidence_in, is_from_user
from clew.library.lesson_search import LessonCache
from clew.library.lessons import Lesson
from clew.store.history import digest
from clew.store.records import Reminder
from clew.store.step import Step
from clew.words import sentences

_SPAN = re.compile(r"`([^`\n]+)`|^> ?(.+)", re.MULTILINE)
_CLAUSE_END = re.compile(r"[.;,!] |: (?=\w)")
_AGAINST = re.compile(r"\b(?:not|no|never|avoid|stop|without|instead of|rather than|in place of)\b|n['’]t\b", re.I)
_PLACEHOLDER = re.compile(r"<[\w -]+>|\b[A-Z]{3,}\b(?![=\w])|…|\.\.\.")
MOST_TOLD = 3  # lessons in a run
LATEST_STEPS = 12  # among which are the agent's last reply and the results of all its calls
MESSAGE_READ = 2000  # characters; the rest of a longer one is mostly pasted
JUDGED_WITHIN = 24  # steps after a reminder; what the agent does later is no longer the lesson's doing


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

    def judge(self, situation: Situation, reminder: Reminder) -> Verdict | None:
        if len(situation.trace.order) - reminder.position > JUDGED_WITHIN:
            return None
        lesson = next((one for one in self._stock.lately() if digest(one.wording) == reminder.subject), None)
        advised = remedies(lesson.advice) if lesson else []
        return verdict_on(advised, situation.since(reminder.position))

    def _is_pitfall(self, lesson: Lesson, situation: Situation) -> bool:
        """Return whether that cue has told the same, or is about to."""
        told = [one for one in situation.trace.reminders if one.cue == self._pitfall.name]
        said: list[Reminder | Advice] = [*told, *self._pitfall.after(situation)]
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
