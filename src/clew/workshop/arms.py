"""Arms, and the policy that each runs under."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import structs

from clew.errors import CannotRun
from clew.ledger.observation import Observation
from clew.trace.store import Store, find_store
from clew.window.harness import Harnessed
from clew.window.policy import BUILT_IN, Choice, Policy, Scene, load_policy, names_harness
from clew.window.promoted import find_promoted, require_trusted
from clew.words import squeeze
from clew.workshop.agents import resolve
from clew.workshop.spec import Spec
from clew.workshop.task import Task
from clew.workshop.trial import ORACLE, Arm, Job

HISTORY_RUN = "history"


class KnownEvidence:
    """Hands over the task's evidence, as a reference for what any policy could reach."""

    def __init__(self, task: Task) -> None:
        texts = [squeeze(str(message.get("content") or "")) for message in task.history]
        self._known = []
        for line, passage in enumerate(task.evidence):
            at = max((i for i, text in enumerate(texts) if squeeze(passage) in text), default=0)
            self._known.append(Observation("passage", passage, f"{HISTORY_RUN}:{at + 1}", at, frozenset(), line=line))

    def rank(self, scene: Scene) -> list[Choice]:
        return [Choice(item, 1, "known evidence") for item in self._known]


def arm_named(name: str, spec: Spec, store: Store | None = None) -> Arm:
    """A promoted harness as it is; or a built-in policy, `oracle` or a dotted path, under the spec's first settings."""
    harness = structs.replace(spec.candidates.start, code="")
    if name in BUILT_IN:
        return Arm(name, structs.replace(harness, policy=name))
    if name != ORACLE and names_harness(name):
        if (promoted := find_promoted(store or find_store(), name)) is None:
            raise CannotRun(f"there is no policy or promoted harness {name!r}; `clew tree` lists the library")
        return Arm(name, require_trusted(promoted))
    if name != ORACLE:
        load_policy(resolve(name, spec))  # type: ignore[arg-type]  # so that a bad path is refused before any trial
    return Arm(name, harness, name)


@contextmanager
def policy_of(job: Job) -> Iterator[Policy]:
    """Raises CandidateFailed on leaving, if the arm's own code failed meanwhile: the loop would have hidden that."""
    arm = job.arm
    if arm.harness.code:
        from clew.workshop.confining import confined

        with confined(arm.harness.code, job.spec.candidates) as policy:
            yield Harnessed(policy, arm.harness, arm.name)
    elif arm.policy == ORACLE:
        yield Harnessed(KnownEvidence(job.task), arm.harness, arm.name)
    else:
        yield Harnessed(load_policy(arm.policy or arm.harness.policy), arm.harness, arm.name)
