"""The check that a lesson implies: the shape of the slips that it came from, or what its words forbid."""

import re
from collections.abc import Iterator, Sequence

from clew.coach.conduct.bans import Ban, bans
from clew.coach.pitfalls.experience import Experience
from clew.coach.pitfalls.pitfall import Pitfall
from clew.coach.pitfalls.slips import Slip
from clew.lessons.check import ANY_PROGRAM, Check
from clew.lessons.lesson import Lesson
from clew.words import sentences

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
