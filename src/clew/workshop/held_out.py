"""Counting the uses of held-out tasks. Each teaches a little about them, until a win on them means nothing."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from clew.errors import ClewError
from clew.trace.locks import locked
from clew.trace.masking import mask
from clew.trace.store import LOCK_SECONDS, Store
from clew.trace.trace import now
from clew.words import squeeze
from clew.workshop.spec import Spec
from clew.workshop.task import Task
from clew.workshop.trial import fingerprint, save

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


def use(store: Store, spec: Spec, purpose: str, what: str, tasks: Sequence[Task] | None = None) -> Tally:
    """Count a use before its first trial, or refuse it. `what` tells it from others, and holds nothing of a task."""
    if tasks is None:
        from clew.workshop.tasks import load_tasks

        tasks = load_tasks(store, spec, "held-out")
    marks, log = _marks(tasks), store.private_folder("workshop") / LOG
    agent = structs.replace(spec.agent, upstream="", key_variable="", dollars_in=0, dollars_out=0)
    key = fingerprint(spec.name, spec.seed, agent, spec.oracle, purpose, what, marks)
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
    histories = {id(task.history): task.history for task in tasks}
    pasts = {key: fingerprint(history) for key, history in histories.items()}
    contents = {fingerprint(squeeze(task.prompt), task.data, pasts[id(task.history)]) for task in tasks}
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
