"""One trial, in a process of its own: `python -m clew.workshop.trials.worker`, with its TrialJob on standard input."""

import logging
import math
import operator
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import structs

from clew.errors import CandidateFailed, CannotRun, described
from clew.formats.dialects.dialect import Completion, Said, Slot
from clew.formats.messages import read_message
from clew.hosts import is_this_machine
from clew.ledger.observation import Observation
from clew.library.tree import Tree
from clew.memory import Memory
from clew.run import Run
from clew.store.disk import locked
from clew.store.records import measure
from clew.store.secrets.masking import mask
from clew.store.settings import OFF
from clew.store.store import Store
from clew.store.users import OWNERS
from clew.window.layout import SentRequest, cached_cost
from clew.window.policy import Choice, Harnessed, Policy, Scene, load_policy
from clew.words import clip, encodable, squeeze
from clew.workshop.spec.oracles import awaited, fill_command, load_function, score_answer
from clew.workshop.spec.schema import Spec, Task
from clew.workshop.trials.isolation import confined
from clew.workshop.trials.trial import (
    ATTEMPT,
    BILL,
    HISTORY_RUN,
    ORACLE,
    STARTED,
    STORE,
    WORK,
    Bill,
    TrialJob,
    TrialResult,
    TrialStatus,
    load_file,
    save_file,
)

ANSWER_KEPT = 1_000_000  # characters, from the end
ORPHAN_SECONDS = 30  # past its limit, after which a trial whose parent has died ends itself
PROBLEM_LENGTH = 400


@dataclass(frozen=True)
class Trial:
    """What a callable agent is given beside its task."""

    base_url: str  # of the trial's own proxy; empty if the spec has no upstream
    model: str
    seed: int
    folder: Path  # empty, and the working folder
    memory: Memory  # the trial's own store
    run: Callable[[], Run]  # begins a run under the trial's arm, for an agent that composes by itself


def run_trial(job: TrialJob) -> None:
    with locked(job.file(".lock"), math.inf):  # an interrupted command may have left this trial running
        if (done := job.stored_result()) and done.score is not None:
            return
        environment = dict(os.environ)
        result = load_file(job.file(ATTEMPT), TrialResult) or _attempt(job)
        os.environ.clear()  # the agent's points at a proxy that is gone, and an oracle may call a model itself
        os.environ.update(environment)
        if result.status == "ok":
            save_file(job.file(ATTEMPT), result)  # so that a failing oracle does not cost the agent's work
            try:
                score = score_answer(job.spec, job.task, result.answer, job.file(WORK), job.home)
                result = structs.replace(result, score=score)
            except Exception as error:
                result = structs.replace(result, status="not scored", problem=_logged(error))
        job.finish(result)


def _attempt(job: TrialJob) -> TrialResult:
    """Run the agent, and return its result without the oracle's score."""
    for name in (STORE, WORK):
        shutil.rmtree(job.file(name), ignore_errors=True)
    job.file(WORK).mkdir()
    os.chdir(job.file(WORK))
    random.seed(job.seed)
    sys.path.insert(0, job.spec.folder)
    billing, earlier, began = BillWriter(job.file(BILL)), job.stored_bill(), math.inf
    status: TrialStatus = "ok"
    answer = problem = ""
    try:
        with policy_of(job) as policy, _set_up(job, policy, billing) as trial, _timed(job):
            began = time.monotonic()
            answer = _ask_agent(job.spec, job.task.for_agent(), trial)
    except CandidateFailed as error:
        status, problem = "candidate failed", _logged(error)
    except Exception as error:
        status = "not run" if began == math.inf or isinstance(error, CannotRun) else "agent failed"
        problem = _logged(error)
    bill, seconds = job.stored_bill() - earlier, max(time.monotonic() - began, 0)
    # If the provider left the agent without an answer, that says nothing about the arm.
    unanswered = billing.is_waiting if status == "agent failed" else status == "ok" and not bill.answered
    if job.spec.agent.upstream and bill.requests and unanswered:
        status, problem = "not run", problem or "the model never answered"
    evidence = billing.showed(job.task.evidence) if job.task.evidence and bill.requests else None
    return job.result(status, answer=mask(answer), problem=problem, evidence=evidence, bill=bill, seconds=seconds)


def _logged(error: Exception) -> str:
    """Write an error to the trial's log, and return it as one line."""
    print(mask(traceback.format_exc()), file=sys.stderr)
    return encodable(clip(squeeze(mask(described(error))), PROBLEM_LENGTH))


@contextmanager
def policy_of(job: TrialJob) -> Iterator[Policy]:
    """Yield the arm's policy. If its own code fails meanwhile, which the loop hides, raise that on leaving."""
    arm, name = job.arm, job.arm.policy or job.arm.harness.policy
    if arm.harness.code:
        with confined(arm.harness.code, job.spec.candidates) as policy:
            yield Harnessed(policy, arm.harness, arm.name)
    else:
        yield Harnessed(_KnownEvidence(job.task) if name == ORACLE else load_policy(name), arm.harness, arm.name)


class _KnownEvidence:
    """The policy of the arm `oracle`: it hands over the task's evidence, which is the most that any could do."""

    def __init__(self, task: Task) -> None:
        texts = [squeeze(str(message.get("content") or "")) for message in task.history]
        self._known = []
        for line, passage in enumerate(task.evidence):
            at = max((i for i, text in enumerate(texts) if squeeze(passage) in text), default=0)
            self._known.append(Observation("passage", passage, f"{HISTORY_RUN}:{at + 1}", at, frozenset(), line=line))

    def rank(self, scene: Scene) -> list[Choice]:
        return [Choice(item, 1, "known evidence") for item in self._known]


def make_store(job: TrialJob, home: Path) -> Path:
    """Make the store that a trial starts with. A history takes long to embed, so each trial copies one store."""
    if job.task.history:
        prepared = Path(job.prepared)
        with locked(prepared.with_suffix(".lock"), math.inf):
            if not prepared.exists():
                shutil.rmtree(draft := prepared.with_suffix(".draft"), ignore_errors=True)
                with Memory(draft) as memory:
                    memory.run(id=HISTORY_RUN, user=OWNERS, archive=False, coach=False).compose(job.task.history)
                    memory.sync()
                draft.rename(prepared)
        shutil.copytree(prepared, home)
    shared, private = Tree(Store(home)).roots.values()
    if job.spec.agent.library:
        shutil.copytree(job.spec.path(job.spec.agent.library), shared)
    for ref, text in job.arm.lessons.items():
        (file := private / ref).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8", newline="")
    return home


@contextmanager
def _set_up(job: TrialJob, policy: Policy, billing: "BillWriter") -> Iterator[Trial]:
    """Open the trial's own store and proxy, with the task's history already behind it."""
    agent, home = job.spec.agent, make_store(job, job.file(STORE))
    os.environ.update(CLEW_HOME=str(home), CLEW_SEED=str(job.seed), CLEW_MODEL=agent.model, CLEW_DOSE=job.arm.dose)
    if not agent.vectors:
        os.environ.update(CLEW_ENCODER=OFF, CLEW_RERANKER=OFF)
    with Memory(home) as memory, ExitStack() as serving:
        memory.watch(billing)
        run = partial(
            memory.run,
            agent.window,
            model=agent.model or None,
            policy=policy,
            archive=True,
            coach=agent.coach,
            writer=False,
        )
        if job.task.history:  # the cut is made before the prompt is known, as it would have been
            billing.is_free = True
            run(id=HISTORY_RUN).compose(job.task.history, reply_tokens=agent.reply_tokens)
            billing.is_free = False
        url = ""
        if agent.upstream:
            from clew.integrations.proxy.app import Proxy, ProxyServer
            from clew.integrations.proxy.environment import bypassing, redirected

            proxy = Proxy(
                memory, agent.upstream, agent.window, policy, True, "cues" if agent.coach else "off", writer="off"
            )
            server = ProxyServer(proxy, 0)
            serving.enter_context(server.in_background())
            url = server.url
            os.environ.update(redirected(["agent"], os.environ, None, lambda _: url)[1])
            if is_this_machine(host := urlsplit(agent.upstream).hostname or ""):  # the agent may call it directly
                os.environ.update(bypassing(os.environ, host))
        yield Trial(url, agent.model, job.seed, Path.cwd(), memory, run)
    with suppress(OSError):
        memory.store.documents.drop_caches(keep=())


@contextmanager
def _timed(job: TrialJob) -> Iterator[None]:
    """Have the parent hold the agent to its time, from when STARTED is made until it is gone."""
    alarm = getattr(signal, "alarm", lambda _: 0)  # Windows has none
    job.file(STARTED).touch()
    alarm(math.ceil(job.spec.agent.seconds) + ORPHAN_SECONDS)
    try:
        yield
    finally:
        alarm(0)
        job.file(STARTED).unlink(missing_ok=True)


def _ask_agent(spec: Spec, task: Task, trial: Trial) -> str:
    if spec.agent.callable:
        answer = awaited(load_function(spec.agent.callable, spec)(task, trial))
    else:
        answer = (_ask_command if spec.agent.command else _ask_model)(spec, task, trial)
    return encodable(("" if answer is None else str(answer))[-ANSWER_KEPT:])


def _ask_command(spec: Spec, task: Task, trial: Trial) -> str:
    values = {"seed": trial.seed, "model": trial.model, "base_url": trial.base_url, "folder": trial.folder}
    command = fill_command(
        spec.agent.command, spec, id=task.id, prompt=task.prompt, upstream=spec.agent.upstream, **values
    )
    try:
        done = subprocess.run(command, input=msgspec.json.encode(task), stdout=subprocess.PIPE, check=False)
    except OSError as error:
        raise CannotRun(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise RuntimeError(f"{Path(command[0]).name} exited with {done.returncode}")
    return done.stdout.decode(errors="replace").strip()


def _ask_model(spec: Spec, task: Task, trial: Trial) -> str:
    import httpx2

    request = {"model": trial.model, "messages": [*task.history, {"role": "user", "content": task.prompt}]}
    options = {"max_tokens": spec.agent.reply_tokens} if spec.agent.reply_tokens else {}
    key = os.environ.get(spec.agent.key_variable)
    answer = httpx2.post(
        f"{trial.base_url}/chat/completions",
        json={**request, **options, "seed": trial.seed, **spec.agent.request},
        headers={"authorization": f"Bearer {key}"} if key else {},
        timeout=None,
        trust_env=False,
        verify=False,  # the proxy is plain HTTP on loopback, and loading certificates would slow every trial
    )
    if answer.is_error:
        raise RuntimeError(f"the model answered {answer.status_code}: {answer.text}")
    return str(answer.json()["choices"][0]["message"].get("content") or "")


class BillWriter:
    """A watcher of the loop that writes each request's bill before it goes out, so a killed trial loses none.

    The file's lines add up to the whole bill: an answer's line corrects its request's estimate.
    """

    def __init__(self, path: Path) -> None:
        self.is_waiting = False  # for the answer to the last request
        self.is_free = False  # for requests that are not sent, but that the next one would have found in the cache
        self._path = path
        self._lock = threading.Lock()
        self._last: SentRequest | None = None
        self._outlines: dict[str, list[object]] = {}  # of each run's last request
        self._open: dict[str, tuple[Bill, float]] = {}  # each run's last bill, and the share of it that was cached

    def __call__(self, sent: SentRequest, completion: Completion | None) -> None:
        with self._lock:
            line = self._asked(sent) if completion is None else self._answered(sent, completion)
            if not self.is_free:
                self.is_waiting = completion is None
                with self._path.open("ab") as file:
                    file.write(msgspec.json.encode(line) + b"\n")

    def showed(self, passages: Sequence[str]) -> bool:
        """Return whether the last request held all of these."""
        shown = self._last.layout.plain_text if self._last else ""
        return all(squeeze(passage) in shown for passage in passages)

    def _asked(self, sent: SentRequest) -> Bill:
        layout, meter, plan = sent.layout, sent.meter, sent.layout.plan()
        outline: list[object] = [x if isinstance(x, Said) else (layout.steps[x.step].key, *x[1:]) for x in plan]
        shared = sum(takewhile(bool, map(operator.eq, self._outlines.get(sent.run, []), outline)))
        own = [meter.tokens(measure(x.text, messages=1)) if isinstance(x, Said) else meter.count(x.note) for x in plan]
        steps = [meter.tokens(layout.size_of(x.step)) if isinstance(x, Slot) else 0 for x in plan]
        overhead = meter.tokens(sent.overhead)
        tokens = overhead + sum(own) + sum(steps)
        cached = overhead + sum(own[:shared]) + sum(steps[:shared]) if shared else 0
        bill = Bill(1, 0, round(tokens), 0, cached_cost(tokens, cached), round(sum(own)), 1)
        self._last, self._outlines[sent.run], self._open[sent.run] = sent, outline, (bill, cached / max(tokens, 1))
        return bill

    def _answered(self, sent: SentRequest, completion: Completion) -> Bill:
        """Return the correction to a request's bill. A stream's answer may come twice, then with its usage."""
        old, share = self._open[sent.run]
        tokens = completion.prompt_tokens or old.tokens_in
        reply = sent.meter.tokens(read_message(completion.reply).size) if completion.reply else 0
        written, cost = completion.reply_tokens or round(reply), cached_cost(tokens, share * tokens)
        new = Bill(1, 1, tokens, written, cost, old.added, int(not completion.prompt_tokens))
        self._open[sent.run] = new, share
        return new - old


if __name__ == "__main__":
    logging.basicConfig(format="clew: %(message)s")
    run_trial(msgspec.json.decode(sys.stdin.buffer.read(), type=TrialJob))
    sys.stdout.flush()
    os._exit(0)  # an agent's stray threads must not keep the trial open
