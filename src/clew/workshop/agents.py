"""The three kinds of agent: a command, a callable, and one that puts the prompt to the model."""

import os
import pkgutil
import re
import subprocess
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from clew.errors import CannotRun
from clew.memory import Memory
from clew.run import Run
from clew.words import encodable
from clew.workshop.spec import Spec
from clew.workshop.task import Task

ANSWER_LIMIT = 1_000_000  # characters that are kept, from the end


@dataclass(frozen=True)
class Trial:
    """What a callable agent is given beside its task."""

    base_url: str  # of the trial's own proxy; empty if the spec has no upstream
    model: str
    seed: int
    folder: Path  # empty, and the working folder
    memory: Memory  # the trial's own store
    run: Callable[[], Run]  # begins a run under the trial's arm, for an agent that composes by itself


def act(spec: Spec, task: Task, trial: Trial) -> str:
    """The agent's answer."""
    if spec.agent.command:
        answer = _command(spec, task, trial)
    elif spec.agent.callable:
        answer = finished(resolve(spec.agent.callable, spec)(task, trial))
    else:
        answer = _question(spec, task, trial)
    return encodable(("" if answer is None else str(answer))[-ANSWER_LIMIT:])


def resolve(name: str, spec: Spec) -> Callable[..., Any]:
    """A function by its path, as `module:function`. A module may lie beside the spec."""
    if spec.folder not in sys.path:
        sys.path.insert(0, spec.folder)
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise CannotRun(f"cannot load {name} ({error}); write it as module:function") from error
    return found


def finished(value: Any) -> Any:
    """What a function returned, awaited if it is an async one."""
    if not isinstance(value, Awaitable):
        return value
    import asyncio

    async def wait() -> Any:
        return await value

    return asyncio.run(wait())


def filled(command: list[str], spec: Spec, **values: object) -> list[str]:
    """Each `{name}` is replaced within its own argument, once, so that no text ever reaches a shell or splits."""
    known = {"spec": spec.folder, "python": sys.executable, **values}
    return [re.sub(r"\{(\w+)\}", lambda found: str(known.get(found[1], found[0])), part) for part in command]


def _command(spec: Spec, task: Task, trial: Trial) -> str:
    """It gets the task as JSON on standard input, and its standard output is its answer."""
    values = {
        "id": task.id,
        "prompt": task.prompt,
        "seed": trial.seed,
        "model": trial.model,
        "base_url": trial.base_url,
        "upstream": spec.agent.upstream,  # for calls that are not the agent's, such as a simulated user's
    }
    command = filled(spec.agent.command, spec, **values, folder=trial.folder)
    try:
        done = subprocess.run(command, input=msgspec.json.encode(task), stdout=subprocess.PIPE, check=False)
    except OSError as error:
        raise CannotRun(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise RuntimeError(f"{Path(command[0]).name} exited with {done.returncode}")
    return done.stdout.decode(errors="replace").strip()


def _question(spec: Spec, task: Task, trial: Trial) -> str:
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
