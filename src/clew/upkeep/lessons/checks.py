"""The check that a lesson implies, and what it would have stopped in the stored runs."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from clew.coach.cues.checks import meets
from clew.coach.experience import Experience
from clew.coach.slips import Slip, read_slip
from clew.ledger.bans import Ban
from clew.ledger.reading import Attempt, attempts_in
from clew.ledger.rules import read_rule
from clew.ledger.speakers import own_words, voice
from clew.ledger.statements import ask_kind
from clew.library.lessons import ANY_PROGRAM, Check, Lesson
from clew.store.records import OWNER
from clew.store.step import Step
from clew.store.store import Store
from clew.upkeep.lessons.findings import own_steps
from clew.words import LINE_LIMIT, clip, sentences, squeeze, terms

_GIT = {"push": "push", "commit": "commit", "merg": "merge", "rebas": "rebase", "amend": "commit --amend"}  # by stem
_NO_NAME = {"", "true", "false", "null"}  # values that most calls have


class Stop(Struct, frozen=True):
    ref: str  # of the call
    call: str
    # `slipped`: it was refused, hung or crashed. `failed`: it ran and reported a failure, as a test may.
    ending: Literal["slipped", "corrected", "failed", "worked"]
    said: str  # the error, or the user's correction


class CheckReplay(Struct, frozen=True):
    runs: int
    calls: int
    caught: list[Stop]
    unclear: list[Stop]
    wrongly_stopped: list[Stop]


def derive(lesson: Lesson, experience: Experience) -> Check:
    """Return the check that stops the slips which a lesson came from, or else what its words forbid; or none."""
    cited = {source.ref for source in lesson.sources}

    def citations(slips: Sequence[Slip]) -> int:
        return sum(not cited.isdisjoint([slip.ref, *slip.sources[:1]]) for slip in slips)

    pitfalls = experience.pitfalls(least=1) if lesson.kind == "recovery" and cited else []
    slips = max(filter(citations, (pitfall.slips for pitfall in pitfalls)), key=citations, default=())
    return _of_slips([slip for slip in slips if not lesson.runs or slip.run in lesson.runs]) or _of_words(lesson.advice)


def _of_slips(slips: Sequence[Slip]) -> Check:
    # Only where the error names what is at fault. A hang or a crash turns on more than the call shows.
    blamed = [slip for slip in slips if slip.culprit not in _NO_NAME and not slip.passed]
    refused = {
        slip.program if slip.culprit == slip.program else f"{slip.program} {'-m ' * slip.never_started}{slip.culprit}"
        for slip in blamed
        if slip.kind == "refused" and " " not in slip.program + slip.culprit
    }
    rejected = {Check(tool=slip.program, words=(slip.culprit,)) for slip in blamed if slip.kind == "rejected"}
    # Where rejections differ, the fault lies in each call's own values.
    return Check(commands=tuple(sorted(refused))) or (rejected.pop() if len(rejected) == 1 else Check())


def _of_words(advice: str) -> Check:
    said = [sentence for line in advice.splitlines() for sentence in sentences(line.lstrip("> ").strip('"“”'))]
    bans = [ban for sentence in said for ban in read_rule(sentence).bans]
    commands = tuple(dict.fromkeys(command for ban in bans for command in _commands(ban)))
    kept = (word for ban in bans if ban.verb in ("touch", "change") for word in ban.object)
    return Check(commands=commands) or Check(paths=tuple(dict.fromkeys(filter(re.compile(r"[/*]|\.\w").search, kept))))


def _commands(ban: Ban) -> Iterator[str]:
    if not all(re.fullmatch(r"[a-z0-9_./=-]+", word) for word in ban.object):
        return
    words = [word for word in ban.object if word != "force"]
    if ban.verb == "use" and ban.object:
        yield " ".join([ANY_PROGRAM, *ban.object] if ban.object[0].startswith("-") else ban.object)
    elif ban.verb == "push" and "force" in ban.object:
        yield from (" ".join(["git push", option, *words]) for option in ("--force", "-f"))
    elif ban.verb in _GIT and (ban.verb == "push" or all(word.startswith("-") for word in words)):
        yield " ".join(["git", _GIT[ban.verb], *words])


def replay(store: Store, lesson: Lesson) -> CheckReplay:
    """Try a lesson's check on the owner's runs. A call that was never made, or never answered, counts nowhere."""
    runs, calls, stops = sorted(head.id for head in store.catalogue.heads([OWNER])), 0, []
    for steps in (own_steps(store, run) for run in runs):
        for attempt in attempts_in(steps):
            calls += 1
            if lesson.check and meets(attempt.action, lesson.check):
                stops.append(
                    _stop(attempt, _correction(lesson, lesson.check, steps[steps.index(attempt.result) + 1 :]))
                )
    groups = ("slipped", "corrected"), ("failed",), ("worked",)
    return CheckReplay(len(runs), calls, *([stop for stop in stops if stop.ending in group] for group in groups))


def _correction(lesson: Lesson, check: Check, later: Sequence[Step]) -> str:
    """Return the user's next words, if the lesson came from them, or they correct the agent on what the check names."""
    if (step := next((step for step in later if voice(step) == "user"), None)) is None:
        return ""
    said, named = own_words(step), " ".join([check.tool, *check.commands, *check.words, *check.paths])
    is_source = lesson.kind == "correction" and any(source.ref == step.ref for source in lesson.sources)
    is_about = ask_kind(said) == "correction" and not set(terms(named)).isdisjoint(terms(said))
    return clip(squeeze(said), LINE_LIMIT) if is_source or is_about else ""


def _stop(attempt: Attempt, correction: str) -> Stop:
    ref, call, error = attempt.ref, attempt.action.description, clip(attempt.outcome.reason, LINE_LIMIT)
    if read_slip(attempt):
        return Stop(ref, call, "slipped", error)
    if correction:
        return Stop(ref, call, "corrected", correction)
    return Stop(ref, call, "worked" if attempt.outcome.worked else "failed", error)
