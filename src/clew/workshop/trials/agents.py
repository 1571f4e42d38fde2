"""Run a spec's agent on a task, and score its answer with the spec's oracle."""

import inspect
import math
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
import threading
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import chdir
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import msgspec

from clew.errors import CannotRun, ClewError
from clew.memory import Memory
from clew.models.llm import load_llm, read_prompt
from clew.run import Run
from clew.store.store import find_store
from clew.words import CHUNKS_KEPT, MARKS, UNSPACED, clip, encodable, quote
from clew.workshop.spec.schema import Oracle, Spec, Task
from clew.workshop.trials.isolation import kill_group, tail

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


_LETTER = rf"(?:[^\W_{UNSPACED}]|[{MARKS}])"
_WORD = re.compile(
    rf"[{UNSPACED}]"  # where words have no spaces, each character is one
    rf"|(?:(?<!{_LETTER})(?<![-.])[-.](?=\d))?"  # -5 and .5 are not 5
    rf"{_LETTER}+(?:(?:_+|(?<=\d)\.(?=\d)){_LETTER}+)*"  # nor is 3.5, and user_id is not id
    rf"(?:(?<=[a-z])(?:\+\+|#)(?!{_LETTER}))?"  # C++ and C# are not C
)
# Accents on Latin and Greek letters, and the vowel points that Hebrew and Arabic mostly go without.
_OPTIONAL_MARKS = re.compile("(?<=[a-z\u03b1-\u03c9])[\u0300-\u036f]+|[\u05b0-\u05bd\u05c1\u05c2\u064b-\u0652]")
_SPELLING = re.compile(r"(?<=\d),(?=\d{3}(?!\d))|(?<![\d.])(\d+)\.0+(?!\.?\d)")  # 1,000 and 1000.0 are 1000
_ARTICLES = ("a", "an", "the")


def matches(answer: str, rights: Sequence[str], wrongs: Sequence[str] = (), *, whole: bool) -> bool:
    """A wrong answer fails it, unless it is there only as a part of a right one."""
    said, wanted = f" {normal(answer)} ", [f" {_bare(right)} " for right in rights if right.strip()]
    if whole:
        return f" {_bare(answer)} " in wanted
    for wrong in (f" {_bare(wrong)} " for wrong in wrongs if wrong.strip()):
        if _count(wrong, said) > max((_count(wrong, right) * _count(right, said) for right in wanted), default=0):
            return False
    return any(right in said for right in wanted)


def normal(text: str) -> str:
    """Its words, with a space between them. A text of symbols alone is taken as it is."""
    chunks = unicodedata.normalize("NFKD", text).casefold().split()
    return " ".join(filter(None, map(_words, chunks))) or " ".join(chunks)


@lru_cache(CHUNKS_KEPT)
def _words(chunk: str) -> str:
    bare = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", chunk)).replace("\u2212", "-")
    return " ".join(_WORD.findall(_SPELLING.sub(r"\1", bare)))


def _bare(text: str) -> str:
    first, _, rest = (words := normal(text)).partition(" ")
    return rest if first in _ARTICLES and len(rest) > 1 else words  # "A, C" is a choice of two


def _count(phrase: str, text: str) -> int:
    return len(re.findall(f"(?={re.escape(phrase)})", text))


QUOTE_LIMIT = 8000  # characters of a question or an answer that a judge reads: its start and its end
LAST_LINE_LIMIT = 4096  # bytes
_VERDICTS = {"true": 1, "pass": 1, "false": 0, "fail": 0}
_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)


@dataclass
class Grade:
    reason: str
    correct: bool


def judge(spec: Spec, task: Task, answer: str, folder: Path, home: str | Path = "") -> float:
    """From 0 to 1. `folder` is where the agent worked, and `home` is the store that pays for a model."""
    oracle = spec.oracle
    if len(kinds_of(oracle)) != 1:
        raise ClewError("[oracle] needs exactly one of match, command, callable and judge")
    if oracle.command:
        return _score_by_command(spec, task, answer, folder)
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


def _score_by_command(spec: Spec, task: Task, answer: str, folder: Path) -> float:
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
    return float(llm.complete("judge", instructions, prompt, Grade, seconds=oracle.seconds).correct)


def _ends(text: str) -> str:
    half = QUOTE_LIMIT // 2
    return text if len(text) <= QUOTE_LIMIT else f"{text[:half]}\n…\n{text[-half:]}"
