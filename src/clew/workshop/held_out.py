"""Counting the uses of held-out tasks. Each teaches a little about them, until a win on them means nothing."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from clew.errors import ClewError
from clew.trace.locks import locked
from clew.trace.masking import mask
from clew.trace.store import LOCK_SECONDS, Store
from clew.trace.trace import now
from clew.words import squeeze
from clew.workshop.spec import Spec
from clew.workshop.task import Task, per_history
from clew.workshop.trial import Job, fingerprint, save

LOG = "held-out.json"  # one for the store, so that a spec under a new name meets its old uses


class Use(Struct, frozen=True):
    """A stored format: add fields with defaults, and never rename one."""

    time: str
    spec: str
    purpose: str
    what: str
    key: str  # the same when it is resumed
    tasks: list[str]  # digests


class Tally(Struct, frozen=True):
    used: int
    allowed: int
    resumed: bool
    uses: list[str]  # a line for each, oldest first

    def __str__(self) -> str:
        again = " This one was counted already." if self.resumed else ""
        return f"Uses of the held-out tasks: {self.used} of {self.allowed}.{again}"


def count_use(store: Store, purpose: str, what: str, jobs: Sequence[Job]) -> Tally:
    """Call it before the first of these trials, which it may refuse. `what` names the arms, and nothing of a task."""
    spec, log = jobs[0].spec, store.private_folder("workshop") / LOG
    marks = _marks(list({job.task.id: job.task for job in jobs}.values()))
    what = f"{what} ({fingerprint(sorted(job.name for job in jobs))})"
    key = fingerprint(spec.name, spec.seed, spec.agent.wherever_served(), spec.oracle, purpose, what, marks)
    with locked(log.with_suffix(".lock"), LOCK_SECONDS):
        everyone = _read(log)
        uses = [one for one in everyone if one.spec == spec.name or not set(marks).isdisjoint(one.tasks)]
        if not (resumed := any(one.key == key for one in uses)):
            if len(uses) >= spec.budget.held_out_uses:
                raise ClewError(_spent(spec, uses))
            uses.append(Use(now(), spec.name, purpose, mask(what), key, marks))
            save(log, [*everyone, uses[-1]])
    lines = [f"{one.time[:19]}  {one.purpose} {one.spec}: {one.what}" for one in uses]
    return Tally(len(uses), spec.budget.held_out_uses, resumed, lines)


def _marks(tasks: Sequence[Task]) -> list[str]:
    """Two for each: it is the same task under a new id, and also when a reader's option has changed its data."""
    past_of = per_history(tasks, fingerprint)
    contents = {fingerprint(squeeze(task.prompt), task.data, past_of(task)) for task in tasks}
    return sorted(contents | {fingerprint(task.id, squeeze(task.prompt)) for task in tasks})


def _read(log: Path) -> list[Use]:
    try:
        return msgspec.json.decode(log.read_bytes(), type=list[Use])
    except FileNotFoundError:
        return []
    except msgspec.DecodeError as error:
        raise ClewError(f"{log} cannot be read ({error}); mend it, or delete it to count from nothing") from None


def _spent(spec: Spec, uses: Sequence[Use]) -> str:
    others = ", ".join(sorted({one.spec for one in uses} - {spec.name}))
    times = "once" if len(uses) == 1 else f"{len(uses)} times"
    return (
        f"the held-out tasks of {spec.name} have been used {times}{others and f', counting {others}'}"
        f" (last by {uses[-1].purpose} on {uses[-1].time[:10]}), and its budget allows {spec.budget.held_out_uses}; "
        "write a spec with fresh held-out tasks, or raise budget.held_out_uses and trust a win less"
    )
