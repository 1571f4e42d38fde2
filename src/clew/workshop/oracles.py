"""Scoring an answer. An oracle that fails raises, so that its failure is never taken for a wrong answer."""

import inspect
import math
import re
import subprocess
import tempfile
import threading
from concurrent.futures import Future, wait
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import msgspec

from clew.errors import CannotRun, ClewError
from clew.llm.model import load_llm
from clew.llm.prompts import read_prompt
from clew.trace.store import find_store
from clew.words import clip, quote
from clew.workshop.agents import filled, finished, resolve
from clew.workshop.matching import matches
from clew.workshop.processes import kill_group, tail
from clew.workshop.spec import Oracle, Spec
from clew.workshop.task import Task

QUOTE_LIMIT = 8000  # characters of a question or an answer that a judge reads: its start and its end
LAST_LINE_LIMIT = 4096  # bytes
_VERDICTS = {"true": 1, "pass": 1, "false": 0, "fail": 0}
_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)


@dataclass
class Verdict:
    reason: str
    correct: bool


def judge(spec: Spec, task: Task, answer: str, folder: Path, home: str | Path = "") -> float:
    """From 0 to 1. `folder` is where the agent worked, and `home` is the store that pays for a model."""
    oracle = spec.oracle
    if len(kinds_of(oracle)) != 1:
        raise ClewError("[oracle] needs exactly one of match, command, callable and judge")
    if oracle.command:
        return _command(spec, task, answer, folder)
    if oracle.callable:
        return _callable(spec, task, answer, folder)
    if not (answer := _THINKING.sub("", answer).strip()):
        return 0.0
    if oracle.judge:
        return _model(oracle, task, answer, home)
    if not task.answers:
        raise ClewError("the task has no answer to match; give it one, or choose another oracle")
    return float(matches(answer, task.answers, wrong_answers(task), whole=oracle.match == "exact"))


def kinds_of(oracle: Oracle) -> list[str]:
    return [kind for kind in ("match", "command", "callable", "judge") if getattr(oracle, kind)]


def wrong_answers(task: Task) -> list[str]:
    wrong = task.hidden.get("wrong", [])
    return [str(one) for one in (wrong if isinstance(wrong, list | tuple) else [wrong]) if one is not None]


def _command(spec: Spec, task: Task, answer: str, folder: Path) -> float:
    """Its streams are files, which a child that it leaves behind cannot hold open against us."""
    oracle = spec.oracle
    command = filled(oracle.command, spec, id=task.id, answer=answer.replace("\0", ""), folder=folder)
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        given.write(msgspec.json.encode({"task": task, "answer": answer}))
        given.seek(0)
        try:
            child = subprocess.Popen(command, stdin=given, stdout=out, stderr=errors, cwd=folder, process_group=0)
        except OSError as error:
            raise CannotRun(f"cannot run {command[0]}: {error.strerror}") from error
        try:
            status = child.wait(oracle.seconds)
        except subprocess.TimeoutExpired:
            raise _too_slow(oracle) from None
        finally:
            kill_group(child)
        said, complaint = _last_line(out), _last_line(errors)
    if oracle.by_status and status in (0, 1):
        return float(status == 0)
    if not (status or said) or (status == 1 and not complaint):
        raise ClewError(
            f"the oracle exited with {status} and gave no score; "
            "have it print one and exit with 0, or set oracle.by_status = true"
        )
    if status:
        raise ClewError(f"the oracle exited with {status}: {clip(complaint or said, 200) or 'it said nothing'}")
    return _score(said, "the oracle's last line")


def _last_line(file: IO[bytes]) -> str:
    return tail(file, LAST_LINE_LIMIT).strip().rpartition("\n")[2].strip()


def _callable(spec: Spec, task: Task, answer: str, folder: Path) -> float:
    """A thread cannot be ended, but one that hangs does not outlive its process."""
    function, outcome = resolve(spec.oracle.callable, spec), Future[Any]()
    wanted = {"folder": folder} if "folder" in inspect.signature(function).parameters else {}

    def call() -> None:
        try:
            outcome.set_result(finished(function(task, answer, **wanted)))
        except BaseException as error:
            outcome.set_exception(error)

    with chdir(folder):
        threading.Thread(target=call, daemon=True).start()
        if not wait([outcome], spec.oracle.seconds).done:
            raise _too_slow(spec.oracle)
    if error := outcome.exception():
        raise ClewError(f"{spec.oracle.callable} raised {type(error).__name__}: {error}") from error
    return _score(outcome.result(), f"what {spec.oracle.callable} returned")


def _score(value: Any, what: str) -> float:
    try:
        score = float(_VERDICTS.get(value.lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError):
        score = math.nan
    if not 0 <= score <= 1:
        raise ClewError(f"{what} is no score; give a number from 0 to 1, or true or false")
    return score


def _too_slow(oracle: Oracle) -> ClewError:
    return ClewError(f"the oracle took over {oracle.seconds:g} s; mend it, or raise oracle.seconds")


def _model(oracle: Oracle, task: Task, answer: str, home: str | Path) -> float:
    if (llm := load_llm(find_store(home), oracle.judge)) is None:
        raise ClewError("oracle.judge names no model; write URL#MODEL, openai:MODEL or anthropic:MODEL")
    parts = [
        ("Question", task.prompt),
        *(("A reference answer", right) for right in task.answers),
        *(("A known wrong answer", wrong) for wrong in wrong_answers(task)),
        ("The answer to grade", answer),
    ]
    prompt = "\n\n".join(f"{title}:\n{quote(_ends(text))}" for title, text in parts)
    instructions = read_prompt(__package__, "judge")
    return float(llm.complete("judge", instructions, prompt, Verdict, seconds=oracle.seconds).correct)


def _ends(text: str) -> str:
    half = QUOTE_LIMIT // 2
    return text if len(text) <= QUOTE_LIMIT else f"{text[:half]}\n…\n{text[-half:]}"
