"""The one reading of each step of a run: who speaks, what its calls do, and how they ended."""

import json
import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from clew.bounded import BoundedMap
from clew.decoding import load_json
from clew.ledger.calls import ONLY_TELLS, Action, read_call
from clew.ledger.observation import Observation
from clew.ledger.results import ENDS_READ, Outcome, ends_in_alarm, is_screen, objection_in, read_result, verdict, waits
from clew.ledger.shell import TABLE
from clew.ledger.speakers import Voice, evidence, evidence_in, is_warning, voice
from clew.ledger.statements import split_code
from clew.store.step import Call, Step, ToolResult
from clew.words import LINE_LIMIT, ends, names

CALLS_AWAITED = 256  # more than any one message makes
ATTEMPTS_KEPT = 200
FILES_KEPT = 2000
WORDS_READ = 1500  # characters at each end of a reply, where it says what was done and what comes next
_NOISE = re.compile(r"\d[\d.:]{0,16} ?m?s\b|\d\d:\d\d:\d\d[\d.]{0,10}|0x[\da-f]{6,16}")  # timings and addresses
# What a harness says where the user said nothing.
_NO_ANSWER = re.compile(
    r"\W*(?:unanswered\b|no (?:answer|response)\b|(?:the )?user (?:(?:did|has) ?n.t (?:respond|answer|repl)"
    r"|is (?:un|not )available|dismissed|skipped|has answered your questions:\W*$))",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Attempt:
    """A call, with what came of it."""

    action: Action
    call: Observation  # as a ledger shows it
    reply: Step  # in which the agent made the call
    result: Step
    output: str  # the result's text, without Clew's notes
    outcome: Outcome

    @property
    def ref(self) -> str:
        """Return the ref of the call."""
        return self.reply.ref

    @property
    def position(self) -> int:
        return self.call.position

    @cached_property
    def words(self) -> str:
        """Return what the agent said as it made the call."""
        return spoken(self.reply.text)

    @cached_property
    def answer(self) -> int:
        """Return what is equal for two results that are the same."""
        return hash(_NOISE.sub("", ends(self.output, ENDS_READ)))

    @property
    def ending(self) -> str:
        return verdict(self.output, self.action, self.outcome)

    @property
    def surely_worked(self) -> bool:
        """Return whether it worked so plainly that an earlier failure of the same thing can be called fixed."""
        is_hollow = any(one.then == "||" or ONLY_TELLS.intersection(one.runs) for one in self.action.working)
        return self.outcome.worked and (
            self.ending == "passed" or not (is_hollow or waits(self.action) or ends_in_alarm(self.output, self.action))
        )

    @property
    def is_report(self) -> bool:
        """Return whether its result is a subagent's report. The same tool may fetch a background shell's output."""
        return self.action.delegates and self.outcome.worked and "local_bash" not in self.output[:LINE_LIMIT]

    @property
    def objection(self) -> str:
        """Return the reason that a refusal gives. Only if it is also in `said` is it surely the user's."""
        return objection_in(self.output) if self.outcome.status == "refused" else ""

    @cached_property
    def said(self) -> list[tuple[str, str]]:
        """Return what the user said through this call, each with its question if it is an answer.

        Any file, page or server can print the words of a refusal. They count only where none of those can speak.
        """
        action, name = self.action, self.action.call.name
        if action.asks and self.outcome.worked:
            questions = [text for key, text in action.arguments if key in ("question", "prompt")]
            is_worded = any(f'"{question}"="' in self.output for question in questions)
            # A tool that is merely called `question` may as well ask a database.
            answers = _answers(questions, self.output) if is_worded or name != "question" else []
            return [pair for pair in answers if not _NO_ANSWER.match(pair[1])]
        is_quiet = action.asks or (action.plans and not action.delegates) or (action.changed and not action.script)
        is_harness = (is_quiet and "__" not in name) or (self.result.failed and name in TABLE["tools"]["own_errors"])
        return [("", self.objection)] if is_harness and self.objection else []


class Reading(NamedTuple):
    step: Step
    position: int  # in the run
    speaker: Voice
    text: str  # without Clew's own words
    calls: Sequence[tuple[Action, Observation]] = ()  # of a reply, each as a ledger shows it
    attempt: Attempt | None = None  # for a result, unless no call awaits it or the coach's warning stands in for it


class RunReader:
    """Reads a run's steps in order. The ledger has one, and the coach works from what that one has read."""

    def __init__(self) -> None:
        self.attempts: deque[Attempt] = deque(maxlen=ATTEMPTS_KEPT)
        self._awaited = BoundedMap[str, tuple[Action, Observation, Step]](CALLS_AWAITED)  # by call id
        self._own = BoundedMap[str, bool](FILES_KEPT)  # by a file's or a folder's name, whether the agent made it
        self._last: Reading | None = None
        self._terminal = ""  # the tool whose results are a terminal's screen

    def read(self, step: Step, position: int, *, settled: bool = True) -> Reading:
        """Return the next step's reading. A step that the caller may yet withdraw is read as not `settled`."""
        if self._last is None or self._last.step is not step:
            self._last = self._read(step, position)
        if settled and self._last.attempt:
            self._awaited.pop(self._last.attempt.action.call.id, None)
        return self._last

    def is_own(self, path: str, action: Action) -> bool:
        """Return whether the agent made a file, or does so in this action: it first dealt with it by writing it."""
        top = path.partition("/")[0]
        if self._own.get(top) or top in action.folders:
            return True
        return self._own.get(posixpath.basename(path), path in action.writes)

    def has_met(self, path: str) -> bool:
        """Return whether any call has named a file of this name, to read or to change it."""
        return posixpath.basename(path) in self._own

    def _read(self, step: Step, position: int) -> Reading:
        speaker, text, calls = voice(step), evidence_in(step), []
        for number, action in enumerate(actions_in(step) if speaker == "agent" else ()):
            shown = action.description
            call = Observation("action", shown, step.ref, position, frozenset(names(shown)), line=number)
            calls.append((action, call))
            self._awaited[action.call.id] = action, call, step
        call_id = next((part.call_id for part in step.parts if isinstance(part, ToolResult)), "")
        if speaker != "tool" or call_id not in self._awaited or is_warning(step.text):
            return Reading(step, position, speaker, text, calls)
        action, call, reply = self._awaited[call_id]
        if action.working and is_screen(text):  # a file that is only read may hold a copy of one
            self._terminal = action.call.name
        outcome = read_result(text, step.failed, action, action.call.name == self._terminal)
        self.attempts.append(Attempt(action, call, reply, step, text, outcome))
        # One call gives a file's whole path and the next only its end, so files go by their names.
        met = map(posixpath.basename, (*action.edits, *action.reads))
        made = (*action.folders, *map(posixpath.basename, action.writes))
        for name, is_made in (dict.fromkeys(made, True) | dict.fromkeys(met, False)).items():
            self._own[name] = self._own.get(name, is_made)
        return Reading(step, position, speaker, text, attempt=self.attempts[-1])


def read_steps(steps: Iterable[Step]) -> Iterator[Reading]:
    reader = RunReader()
    return (reader.read(step, position) for position, step in enumerate(steps))


def attempts_in(steps: Iterable[Step]) -> Iterator[Attempt]:
    return (reading.attempt for reading in read_steps(steps) if reading.attempt)


def actions_in(reply: Step) -> tuple[Action, ...]:
    """Return what a reply's calls do. An agent without tool calling writes its command in a fenced block."""
    if reply.calls:
        return tuple(map(read_call, reply.calls))
    language, _, command = split_code(evidence_in(reply))[1].strip("`").partition("\n")
    is_shell = language.endswith(("sh", "shell", "command"))
    return (read_call(Call("", "shell", json.dumps({"command": command}))),) if is_shell else ()


def _answers(questions: list[str], result: str) -> list[tuple[str, str]]:
    """Return each question with its answer. A harness gives them as "question"="answer", as JSON, or bare."""
    result = result[:ENDS_READ].partition(". You can now continue with")[0].partition("<system-reminder>")[0]
    found = sorted((at, question) for question in questions if (at := result.find(f'"{question}"="')) >= 0)
    if found:
        stops = [at for at, _ in found[1:]] + [len(result)]
        given = ((one, result[at + len(one) + 4 : stop]) for (at, one), stop in zip(found, stops, strict=True))
        return [(question, answer.rstrip(", ").removesuffix('"')) for question, answer in given]
    answers = [result]
    with suppress(ValueError, AttributeError, LookupError, TypeError):
        values = load_json(result)["answers"].values()
        answers = [", ".join(text for _, text in Call("", "", json.dumps(one)).values()) for one in values]
    asked = questions if len(questions) == len(answers) else [" ".join(questions)] * len(answers)
    return [pair for pair in zip(asked, answers, strict=True) if pair[1].strip()]


def spoken(reply: str) -> str:
    """Return the start and the end of a reply's prose."""
    return ends(split_code(evidence(reply))[0], WORDS_READ)
