"""Arms, the policy that each runs under, and a trial's bill."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import msgspec
from msgspec import structs

from clew.errors import CannotRun
from clew.formats.dialects.dialect import Said, Slot
from clew.formats.dialects.errors import Completion
from clew.formats.messages import read_message
from clew.ledger.observation import Observation
from clew.library.harness import Harnessed
from clew.library.promoted_harnesses import find_promoted, require_trusted
from clew.store.records import measure
from clew.store.store import Store, find_store
from clew.window.layout import SentRequest, cached_cost
from clew.window.policy import BUILT_IN, Choice, Policy, Scene, load_policy, names_harness
from clew.words import squeeze
from clew.workshop.spec.schema import Spec, Task
from clew.workshop.trials.agents import resolve
from clew.workshop.trials.trial import ORACLE, Arm, Bill, Job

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
        from clew.workshop.trials.isolation import confined

        with confined(arm.harness.code, job.spec.candidates) as policy:
            yield Harnessed(policy, arm.harness, arm.name)
    elif arm.policy == ORACLE:
        yield Harnessed(KnownEvidence(job.task), arm.harness, arm.name)
    else:
        yield Harnessed(load_policy(arm.policy or arm.harness.policy), arm.harness, arm.name)


class Metering:
    """A watcher of the loop. The file's lines add up to the bill: an answer's line corrects its request's estimate."""

    def __init__(self, path: Path) -> None:
        self.is_waiting = False  # for the answer to the last request
        self._billing = True
        self._path = path
        self._lock = threading.Lock()
        self._last: SentRequest | None = None
        self._outlines: dict[str, list[object]] = {}  # of each run's last request
        self._open: dict[str, tuple[Bill, float]] = {}  # each run's last bill, and the share of it that was cached

    def __call__(self, sent: SentRequest, completion: Completion | None) -> None:
        with self._lock:
            line = self._asked(sent) if completion is None else self._answered(sent, completion)
            if self._billing:
                self.is_waiting = completion is None
                with self._path.open("ab") as file:
                    file.write(msgspec.json.encode(line) + b"\n")

    @contextmanager
    def unbilled(self) -> Iterator[None]:
        """For requests that are not sent, but that the next one would have found in the cache."""
        self._billing = False
        yield
        self._billing = True

    def showed(self, passages: Sequence[str]) -> bool:
        """Whether the last request held all of these."""
        shown = self._last.layout.plain_text if self._last else ""
        return all(squeeze(passage) in shown for passage in passages)

    def _asked(self, sent: SentRequest) -> Bill:
        layout, meter, plan = sent.layout, sent.meter, sent.layout.plan()
        outline: list[object] = [x if isinstance(x, Said) else (layout.steps[x.step].key, *x[1:]) for x in plan]
        before = self._outlines.get(sent.run, [])
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(before, outline, strict=False)))
        own = [meter.tokens(measure(x.text, messages=1)) if isinstance(x, Said) else meter.count(x.note) for x in plan]
        steps = [meter.tokens(layout.size_of(x.step)) if isinstance(x, Slot) else 0 for x in plan]
        overhead = meter.tokens(sent.overhead)
        tokens = overhead + sum(own) + sum(steps)
        cached = overhead + sum(own[:shared]) + sum(steps[:shared]) if shared else 0
        bill = Bill(1, 0, round(tokens), 0, cached_cost(tokens, cached), round(sum(own)), 1)
        self._last, self._outlines[sent.run], self._open[sent.run] = sent, outline, (bill, cached / max(tokens, 1))
        return bill

    def _answered(self, sent: SentRequest, completion: Completion) -> Bill:
        """A stream's answer may come twice, the second time with its usage."""
        old, share = self._open[sent.run]
        tokens = completion.prompt_tokens or old.tokens_in
        reply = sent.meter.tokens(read_message(completion.reply).size) if completion.reply else 0
        written, cost = completion.reply_tokens or round(reply), cached_cost(tokens, share * tokens)
        new = Bill(1, 1, tokens, written, cost, old.added, int(not completion.prompt_tokens))
        self._open[sent.run] = new, share
        return new - old


def read_bill(path: Path) -> Bill:
    try:
        *lines, _ = path.read_bytes().split(b"\n")  # what follows the last line end is still being written
    except FileNotFoundError:
        return Bill()
    return sum((msgspec.json.decode(line, type=Bill) for line in lines), Bill())
