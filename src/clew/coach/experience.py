"""What earlier runs have learnt about their tools, and what that predicts for this one."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from clew.coach.fixes import Course
from clew.coach.slips import SEVERAL, Pitfall, Slip, gather
from clew.ledger.reading import read_steps
from clew.ledger.speakers import is_from_user
from clew.store.records import OWNER, Record
from clew.store.slips import RunSlips, SlipRows, SlipTable
from clew.store.step import Step
from clew.store.store import Store

SURE = 0.8  # of the runs that tried a thing, the share that must have slipped
LIKELY = 0.5  # the same for a line of a script
COMMON = 0.2  # of a project's runs, the share that makes a pitfall worth a note before there is a sign of it
COMMON_ANYWHERE = 0.5  # the same of all runs, while this one's project is not known
TASK_READ = 20_000  # characters
ANY_PROJECT = {"src", "lib", "app", "pkg", "cmd", "packages", "source", "internal"}
_WORD = re.compile(r"[\w-]{3,}")
_decode = msgspec.json.Decoder(Slip).decode


class Experience(SlipTable):
    """The slips of a store's runs. Put this module's functions to it with `ask`."""

    def __init__(self, store: Store) -> None:
        super().__init__(store, _learn)

    def pitfalls(self, project: str = "", *, least: int = SEVERAL) -> list[Pitfall]:
        """Return all that so many of the owner's runs met, commonest first. It first reads what is unread."""
        self.sync()
        return gather(map(_decode, self.ask(OWNER, (), SlipRows.slips, project, -1)), least)


class Prospect(NamedTuple):
    pitfall: Pitfall
    common: bool  # so that it is told at once
    signs: frozenset[str]  # otherwise, at the first of these


def project_named(rows: SlipRows, task: str) -> str:
    """Return the known project that a task names most often."""
    words = Counter(word for word in _WORD.findall(task[:TASK_READ].lower()) if word not in ANY_PROJECT)
    return max(sorted(rows.projects(words)), key=words.__getitem__, default="")


def alike(rows: SlipRows, project: str, subject: str) -> list[Slip]:
    return list(map(_decode, rows.alike(subject, project)))


def foreseen(rows: SlipRows, project: str, keys: Sequence[str]) -> Pitfall | None:
    """Return what an action with these keys is likely to meet. A project's own runs outrank all others."""
    for key in filter(rows.suspect(keys).__contains__, keys):
        near = rows.tries(key, project) if project else []
        # That a program is missing under another name is a hint, which holds only within a project.
        if slips := _slipped(near if near or key.startswith("runs ") else rows.tries(key, "")):
            pitfall = Pitfall(slips)
            same_ground = bool(near) or slips[0].program.startswith("/")  # that program is the same in every project
            if pitfall.support >= (1 if same_ground and _is_conclusive(slips[0]) else SEVERAL):
                return pitfall
    return None


def prospects(rows: SlipRows, project: str) -> list[Prospect]:
    """Return the pitfalls that several of the project's latest runs met, and that none has since found gone."""
    found: dict[str, Prospect] = {}
    for scope, share in {project: COMMON, "": COMMON_ANYWHERE}.items():
        runs = set(rows.runs(scope))
        for pitfall in gather(slip for slip in map(_decode, rows.slips(scope)) if slip.run in runs):
            latest, signs = pitfall.slips[0], pitfall.signs
            of_files = latest.kind == "hung" and latest.signs  # which most runs never come near
            common = not of_files and pitfall.support >= share * len(runs)
            if (common or signs) and _still_holds(rows, pitfall, project):
                found.setdefault(pitfall.subject, Prospect(pitfall, common, signs))
    return list(found.values())


def _still_holds(rows: SlipRows, pitfall: Pitfall, project: str) -> bool:
    latest = pitfall.slips[0]
    if pitfall.fix is None and not _is_misuse(latest):
        return False
    if latest.kind in ("hung", "rejected"):  # it goes with the arguments, which no two runs share
        return True
    return bool(_slipped(rows.tries(latest.keys[0], project) or rows.tries(latest.keys[0], "")))


def _slipped(tries: Sequence[bytes | None]) -> tuple[Slip, ...]:
    """Return the slips of some runs' first tries at a thing, if the latest and nearly all of them slipped."""
    endings = [slip if one and not (slip := _decode(one)).passed else None for one in tries]
    slips = tuple(filter(None, endings))
    if slips and slips[0].kind == "crashed":  # the rest of a script counts too, so one run that got by proves less
        return slips if len(slips) > LIKELY * len(tries) else ()
    return slips if slips and endings[0] and len(slips) >= SURE * len(tries) else ()


def _is_conclusive(slip: Slip) -> bool:
    """Return whether one run is evidence enough. Files come and go, and what a run installed may have stayed."""
    return not (slip.fix and slip.fix.prepares) and (slip.kind == "hung" or _is_misuse(slip))


def _is_misuse(slip: Slip) -> bool:
    """Return whether a program or an option is not there, as against a push that was refused on the day."""
    return slip.never_started or (slip.kind == "refused" and slip.culprit.startswith("-"))


class _Progress(Struct):
    """All that is needed to read on in a run."""

    time: str = ""
    course: Course = field(default_factory=Course)
    reply: Step | None = None  # the agent's latest, whose results may be yet to come


def _learn(state: bytes | None, records: Sequence[Record]) -> RunSlips:
    progress = msgspec.json.decode(state, type=_Progress) if state else _Progress()
    course, slips, tries = progress.course, dict[str, Slip](), dict[str, str | None]()
    steps = [one for one in (progress.reply, *records) if isinstance(one, Step) and not one.forgotten]
    for reading in read_steps(steps):
        if reading.speaker == "agent":
            progress.reply = reading.step
        elif reading.attempt:
            found = course.take(reading.attempt)
            slips.update((slip.ref, slip) for slip in filter(None, [found.slip, *found.fixed]))
            for key in found.slip.keys if found.slip else found.sound_keys:
                if found.slip or not any(folder in key for folder in course.made):  # else it took the precaution
                    tries.setdefault(key, found.slip.ref if found.slip else None)
        elif not course.task and is_from_user(reading.step):
            course.task = reading.step.key
        progress.time = max(reading.step.time, progress.time)
    rows = [(slip.ref, slip.subject, msgspec.json.encode(slip)) for slip in slips.values()]
    return RunSlips(course.project, progress.time, msgspec.json.encode(progress), rows, tries)
