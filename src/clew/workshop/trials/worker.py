"""One trial, in a process of its own."""

import logging
import math
import os
import random
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import structs

from clew.errors import CandidateFailed, CannotRun, described
from clew.hosts import is_this_machine
from clew.memory import Memory
from clew.run import Run
from clew.store.disk import locked
from clew.store.secrets.masking import mask
from clew.store.settings import OFF
from clew.store.users import OWNERS
from clew.window.policy import Policy
from clew.words import clip, encodable, squeeze
from clew.workshop.trials import trial
from clew.workshop.trials.agents import Trial, act, judge
from clew.workshop.trials.arms import HISTORY_RUN, Metering, policy_of, read_bill
from clew.workshop.trials.trial import Job, TrialResult, result_of


def fresh_store(job: Job, home: Path) -> Path:
    """A history takes long to embed, so that is done once, and each trial gets a copy."""
    if job.task.history:
        prepared = Path(job.prepared)
        with locked(prepared.with_suffix(".lock"), math.inf):
            if not prepared.exists():
                _prepare(job, prepared)
        shutil.copytree(prepared, home)
    if job.spec.agent.library:
        shutil.copytree(job.spec.path(job.spec.agent.library), home / "library")
    for ref, text in job.arm.lessons.items():
        (file := home / "local" / ref).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8", newline="")
    return home


def _prepare(job: Job, prepared: Path) -> None:
    draft = prepared.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    with Memory(draft) as memory:
        memory.run(id=HISTORY_RUN, user=OWNERS, archive=False, coach=False).compose(job.task.history)
        memory.sync()
    draft.rename(prepared)


ORPHAN_SECONDS = 30  # past its limit, after which a trial whose parent has died ends itself
PROBLEM_LENGTH = 400


def run_trial(job: Job) -> None:
    folder = Path(job.folder)
    with locked(folder / ".lock", math.inf):  # an interrupted comparison may have left this trial running
        if (done := trial.load(folder / trial.RESULT, TrialResult)) and done.score is not None:
            return
        environment = dict(os.environ)
        attempt = trial.load(folder / trial.ATTEMPT, TrialResult) or _attempt(job, folder)
        os.environ.clear()  # the agent's points at a proxy that is gone, and an oracle may call a model itself
        os.environ.update(environment)
        if attempt.status == "ok":
            trial.save(folder / trial.ATTEMPT, attempt)  # so that a failing oracle does not cost the agent's work
            attempt = _scored(job, attempt, folder)
        trial.describe(job)
        trial.save(folder / trial.RESULT, attempt)


def _attempt(job: Job, folder: Path) -> TrialResult:
    for name in (trial.STORE, trial.WORK):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / trial.WORK).mkdir()
    os.chdir(folder / trial.WORK)
    random.seed(job.seed)
    sys.path.insert(0, job.spec.folder)
    metering, earlier, began = Metering(folder / trial.BILL), read_bill(folder / trial.BILL), math.inf
    status: trial.Status = "ok"
    answer = problem = ""
    try:
        with policy_of(job) as policy, _stage(job, folder, policy, metering) as given:
            began = time.monotonic()
            with _clock(job, folder):
                answer = act(job.spec, job.task.for_agent(), given)
    except Exception as error:
        print(mask(traceback.format_exc()), file=sys.stderr)
        status, problem = _blame(error, began < math.inf), _problem(error)
    bill = read_bill(folder / trial.BILL) - earlier
    # If the provider left the agent without an answer, that says nothing about the arm.
    unanswered = metering.is_waiting if status == "agent failed" else status == "ok" and not bill.answered
    if job.spec.agent.upstream and bill.requests and unanswered:
        status, problem = "not run", problem or "the model never answered"
    evidence = metering.showed(job.task.evidence) if job.task.evidence and bill.requests else None
    score, seconds = 0.0 if status in ("agent failed", "candidate failed") else None, max(time.monotonic() - began, 0)
    return result_of(
        job, status, score=score, answer=mask(answer), problem=problem, evidence=evidence, bill=bill, seconds=seconds
    )


@contextmanager
def _stage(job: Job, folder: Path, policy: Policy, metering: Metering) -> Iterator[Trial]:
    """The trial's own store and proxy, with the task's history already behind it."""
    agent, home = job.spec.agent, fresh_store(job, folder / trial.STORE)
    os.environ.update(CLEW_HOME=str(home), CLEW_SEED=str(job.seed), CLEW_MODEL=agent.model, CLEW_DOSE=job.arm.dose)
    if not agent.vectors:
        os.environ.update(CLEW_ENCODER=OFF, CLEW_RERANKER=OFF)
    with Memory(home) as memory, ExitStack() as serving:
        memory.watch(metering)

        def run(id: str | None = None) -> Run:
            model = agent.model or None
            return memory.run(agent.window, id=id, model=model, policy=policy, archive=True, coach=agent.coach)

        if job.task.history:  # the cut is made before the prompt is known, as it would have been
            with metering.unbilled():
                run(HISTORY_RUN).compose(job.task.history, reply_tokens=agent.reply_tokens)
        url = ""
        if agent.upstream:
            from clew.integrations.proxy.app import Proxy, ProxyServer
            from clew.integrations.proxy.environment import bypassing, redirected

            server = ProxyServer(
                Proxy(memory, agent.upstream, agent.window, policy, True, "cues" if agent.coach else "off"), 0
            )
            serving.enter_context(server.in_background())
            url = server.url
            os.environ.update(redirected(["agent"], os.environ, None, lambda _: url)[1])
            if is_this_machine(host := urlsplit(agent.upstream).hostname or ""):  # the agent may call it directly
                os.environ.update(bypassing(os.environ, host))
        yield Trial(url, agent.model, job.seed, Path.cwd(), memory, run)
    shutil.rmtree(home / "cache", ignore_errors=True)


@contextmanager
def _clock(job: Job, folder: Path) -> Iterator[None]:
    """The parent holds the agent to its time, from when this file is made until it is gone."""
    (folder / trial.STARTED).touch()
    if sys.platform != "win32":
        signal.alarm(math.ceil(job.spec.agent.seconds) + ORPHAN_SECONDS)
    try:
        yield
    finally:
        if sys.platform != "win32":
            signal.alarm(0)
        (folder / trial.STARTED).unlink(missing_ok=True)


def _scored(job: Job, attempt: TrialResult, folder: Path) -> TrialResult:
    try:
        score = judge(job.spec, job.task, attempt.answer, folder / trial.WORK, job.home)
        return structs.replace(attempt, score=score)
    except Exception as error:
        print(mask(traceback.format_exc()), file=sys.stderr)
        return structs.replace(attempt, status="not scored", problem=_problem(error))


def _blame(error: Exception, begun: bool) -> trial.Status:
    if isinstance(error, CandidateFailed):
        return "candidate failed"
    return "agent failed" if begun and not isinstance(error, CannotRun) else "not run"


def _problem(error: Exception) -> str:
    return encodable(clip(squeeze(mask(described(error))), PROBLEM_LENGTH))


if __name__ == "__main__":
    logging.basicConfig(format="clew: %(message)s")
    run_trial(msgspec.json.decode(sys.stdin.buffer.read(), type=Job))
    sys.stdout.flush()
    os._exit(0)  # an agent's stray threads must not keep the trial open
