"""Judging from earlier runs how an action will end, and which of their pitfalls this run should hear of."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from clew.coach.pitfalls.pitfall import SEVERAL, Pitfall, gather
from clew.coach.pitfalls.shapes import program_key
from clew.coach.pitfalls.slips import Slip
from clew.coach.pitfalls.table import Table, Witness

SURE = 0.8  # of the runs that tried a thing, the share that must have slipped
LIKELY = 0.5  # the same for a line of a script
COMMON = 0.2  # of a project's runs, the share that makes a pitfall worth telling before there is a sign of it
COMMON_ANYWHERE = 0.5  # the same of all runs, while this one's project is not known
TASK_READ = 20_000  # characters
ANY_PROJECT = {"src", "lib", "app", "pkg", "cmd", "packages", "source", "internal"}
_WORD = re.compile(r"[\w-]{3,}")


class Prospect(NamedTuple):
    pitfall: Pitfall
    common: bool  # so that it is told at once
    signs: frozenset[str]  # otherwise, at the first of these


def project_named(table: Table, task: str) -> str:
    """The known project that a task names most often."""
    words = Counter(word for word in _WORD.findall(task[:TASK_READ].lower()) if word not in ANY_PROJECT)
    return max(sorted(table.projects(words)), key=words.__getitem__, default="")


def foreseen(table: Table, keys: Sequence[str], project: str, own: Collection[str]) -> Pitfall | None:
    """What an action with these keys is likely to meet. A project's own runs outrank all others."""
    suspect = table.suspect(keys)
    for key in (key for key in keys if key in suspect):
        near = [one for one in table.witnesses(key, project) if one.run not in own]
        # That a program is missing under another name is a hint, which holds only within a project.
        far = [] if near or key.startswith("runs ") else table.witnesses(key, None)
        if slips := _slipped(near or [one for one in far if one.run not in own]):
            pitfall = Pitfall(slips)
            same_ground = bool(near) or slips[0].program.startswith("/")  # that program is the same in every project
            if pitfall.support >= (1 if same_ground and _is_conclusive(slips[0]) else SEVERAL):
                return pitfall
    return None


def prospects(table: Table, project: str, own: Collection[str]) -> list[Prospect]:
    """The pitfalls that several of the project's latest runs met, and that none has since found gone."""
    found: dict[str, Prospect] = {}
    for scope, share in [*([(project, COMMON)] if project else []), (None, COMMON_ANYWHERE)]:
        runs = set(table.runs(scope)).difference(own)
        for pitfall in gather(slip for slip in table.slips(scope) if slip.run in runs):
            of_files = pitfall.slips[0].kind == "hung" and pitfall.slips[0].signs  # which most runs never come near
            common = not of_files and pitfall.support >= share * len(runs)
            if (common or pitfall.signs) and _still_holds(table, pitfall, project, own):
                found.setdefault(pitfall.subject, Prospect(pitfall, common, _signs(table, pitfall)))
    return list(found.values())


def _still_holds(table: Table, pitfall: Pitfall, project: str, own: Collection[str]) -> bool:
    latest = pitfall.slips[0]
    if pitfall.fix is None and not _is_misuse(latest):
        return False
    if latest.kind in ("hung", "rejected"):  # it goes with the arguments, which no two runs share
        return True
    tried = table.witnesses(latest.keys[0], project or None) or table.witnesses(latest.keys[0], None)
    return bool(_slipped([one for one in tried if one.run not in own]))


def _signs(table: Table, pitfall: Pitfall) -> frozenset[str]:
    """A tool that every run uses is a sign of nothing."""
    latest = pitfall.slips[0]
    if latest.kind != "rejected":
        return pitfall.signs
    return frozenset(sign for sign in pitfall.signs if table.leads_to(sign, program_key(latest.program)) >= SURE)


def _slipped(witnesses: list[Witness]) -> tuple[Slip, ...]:
    """Their slips, if the latest and nearly all of them slipped."""
    slips = tuple(one.slip for one in witnesses if one.slip and not one.slip.passed)
    if slips and slips[0].kind == "crashed":  # the rest of a script counts too, so one run that got by proves less
        return slips if len(slips) > LIKELY * len(witnesses) else ()
    return slips if slips and witnesses[0].slip is slips[0] and len(slips) >= SURE * len(witnesses) else ()


def _is_conclusive(slip: Slip) -> bool:
    """Whether one run is evidence enough. Files and records come and go, and what a run installed may have stayed."""
    if slip.fix and slip.fix.prepares:
        return False
    return slip.kind == "hung" or _is_misuse(slip)


def _is_misuse(slip: Slip) -> bool:
    """A program or an option that is not there, as against a push or a checkout that was refused on the day."""
    return slip.never_started or (slip.kind == "refused" and slip.culprit.startswith("-"))
