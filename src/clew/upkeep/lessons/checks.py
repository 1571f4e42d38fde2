"""The check that a lesson implies, and what it would have stopped in the stored runs."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from clew.coach.cues.checks import meets
from clew.coach.experience import Experience
from clew.coach.slips import Pitfall, Slip, read_slip
from clew.ledger.reading import Attempt, attempts_in
from clew.ledger.rules import Ban, bans
from clew.ledger.speakers import own_words, voice
from clew.ledger.statements import ask_kind
from clew.library.lessons import ANY_PROGRAM, Check, Lesson
from clew.store.records import OWNER
from clew.store.refs import run_of
from clew.store.step import Step
from clew.store.trace import Trace
from clew.store.traces import Traces
from clew.words import LINE_LIMIT, clip, sentences, squeeze, terms

_GIT = {"push": "push", "commit": "commit", "merg": "merge", "rebas": "rebase", "amend": "commit --amend"}  # by stem
_NO_NAME = {"", "true", "false", "null"}  # values that most calls have
_PATH = re.compile(r"[/*]|\.\w")
_SHELL_WORD = re.compile(r"[a-z0-9_./=-]+")


def derive(lesson: Lesson, experience: Experience) -> Check:
    """Empty if the lesson implies none."""
    slipped = lesson.kind == "recovery" and lesson.sources and _of_slips(_slips(lesson, experience.pitfalls(least=1)))
    return slipped or _of_words(lesson.advice)


def _slips(lesson: Lesson, pitfalls: Sequence[Pitfall]) -> Sequence[Slip]:
    """Those of the pitfall that it cites most, in its own runs."""
    cited = {source.ref for source in lesson.sources}

    def citations(pitfall: Pitfall) -> int:
        return sum(not cited.isdisjoint([slip.ref, *slip.sources[:1]]) for slip in pitfall.slips)

    slips = max(filter(citations, pitfalls), key=citations, default=Pitfall(())).slips
    return [slip for slip in slips if not lesson.runs or slip.run in lesson.runs]


def _of_slips(slips: Sequence[Slip]) -> Check:
    """Only where the error names what is at fault. A hang or a crash turns on more than the call shows."""
    blamed = [slip for slip in slips if slip.culprit not in _NO_NAME and not slip.passed]
    if refused := [slip for slip in blamed if slip.kind == "refused" and " " not in slip.program + slip.culprit]:
        return Check(commands=tuple(sorted({_command(slip) for slip in refused})))
    rejected = {(slip.program, slip.culprit) for slip in blamed if slip.kind == "rejected"}
    if len(rejected) == 1:  # otherwise the fault lies in each call's own values
        tool, culprit = rejected.pop()
        return Check(tool=tool, words=(culprit,))
    return Check()


def _command(slip: Slip) -> str:
    if slip.culprit == slip.program:
        return slip.program
    return f"{slip.program} {'-m ' * slip.never_started}{slip.culprit}"


def _of_words(advice: str) -> Check:
    said = [sentence for line in advice.splitlines() for sentence in sentences(line.lstrip("> ").strip('"“”'))]
    forbidden = [ban for sentence in said for ban in bans(sentence) if not ban.narrow]
    commands = tuple(dict.fromkeys(command for ban in forbidden for command in _commands(ban)))
    paths = (word for ban in forbidden if ban.verb in ("touch", "change") for word in ban.object if _PATH.search(word))
    return Check(commands=commands) or Check(paths=tuple(dict.fromkeys(paths)))


def _commands(ban: Ban) -> Iterator[str]:
    if not all(map(_SHELL_WORD.fullmatch, ban.object)):
        return
    words = [word for word in ban.object if word != "force"]
    if ban.verb == "use" and ban.object:
        yield " ".join([ANY_PROGRAM, *ban.object] if ban.object[0].startswith("-") else ban.object)
    elif ban.verb == "push" and "force" in ban.object:
        yield from (" ".join(["git push", option, *words]) for option in ("--force", "-f"))
    elif ban.verb in _GIT and (ban.verb == "push" or all(word.startswith("-") for word in words)):
        yield " ".join(["git", _GIT[ban.verb], *words])


# `slipped`: it was refused, hung or crashed. `failed`: it ran and reported a failure, as a test may, which is no fault.
CallEnding = Literal["slipped", "corrected", "failed", "worked"]


class Stop(Struct, frozen=True):
    ref: str  # of the call
    call: str
    ending: CallEnding
    said: str  # the error, or the user's correction


class CheckReplay(Struct, frozen=True):
    runs: int
    calls: int
    caught: list[Stop]
    unclear: list[Stop]
    wrongly_stopped: list[Stop]


def replay(traces: Traces, lesson: Lesson) -> CheckReplay:
    """Of the lesson's check. A call that was never made, or never answered, counts nowhere."""
    runs, calls, stops = sorted(traces.catalogue.sizes([OWNER])), 0, []
    for run in runs:
        with (trace := Trace(traces.store, run)).reading():
            steps = [step for step in trace.order if run_of(step.ref) == run]  # a fork's inherited ones count once
        for attempt in attempts_in(steps):
            calls += 1
            if lesson.check and meets(attempt.action, lesson.check):
                later = steps[steps.index(attempt.result) + 1 :]
                stops.append(_stop(attempt, _correction(lesson, later)))
    groups = ("slipped", "corrected"), ("failed",), ("worked",)
    return CheckReplay(len(runs), calls, *([stop for stop in stops if stop.ending in group] for group in groups))


def _correction(lesson: Lesson, later: Sequence[Step]) -> str:
    """The user's next words, if the lesson came from them, or if they put the agent right on what the check names."""
    step = next((step for step in later if step.role == "user" and voice(step) == "user"), None)
    if step is None or not (check := lesson.check):
        return ""
    said, named = own_words(step), " ".join([check.tool, *check.commands, *check.words, *check.paths])
    is_source = lesson.kind == "correction" and any(source.ref == step.ref for source in lesson.sources)
    is_about = ask_kind(said) == "correction" and not set(terms(named)).isdisjoint(terms(said))
    return clip(squeeze(said), LINE_LIMIT) if is_source or is_about else ""


def _stop(attempt: Attempt, correction: str) -> Stop:
    ending = _ending(attempt, correction)
    said = correction if ending == "corrected" else clip(attempt.outcome.reason, LINE_LIMIT)
    return Stop(attempt.ref, attempt.action.description, ending, said)


def _ending(attempt: Attempt, correction: str) -> CallEnding:
    if read_slip(attempt):
        return "slipped"
    return "corrected" if correction else "worked" if attempt.outcome.worked else "failed"
