"""Score an answer, and run the commands and functions that a spec names.

An oracle that fails raises, so that its failure is never taken for a wrong answer.
"""

import asyncio
import inspect
import os
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
import threading
import unicodedata
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec

from clew.errors import CannotRun, ClewError
from clew.models.llm import load_llm, read_prompt
from clew.store.store import find_store
from clew.words import MARKS, UNSPACED, clip, quote
from clew.workshop.spec.schema import Oracle, Spec, Task

OUTPUT_KEPT = 20_000  # bytes, from the end of what a process printed
# It leads the group and waits for the end of a pipe, which comes even if the caller is killed.
_GUARD = ["/bin/sh", "-c", "read _; kill -s KILL 0"]

QUOTED = 4000  # characters that a judge reads from each end of a question or an answer
_SCORES = {"true": 1, "pass": 1, "false": 0, "fail": 0}
_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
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


def load_function(name: str, spec: Spec) -> Any:
    """Import `module:function`. The module may lie beside the spec."""
    if spec.folder not in sys.path:
        sys.path.insert(0, spec.folder)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise CannotRun(f"cannot load {name} ({error}); write it as module:function") from error


def awaited(value: Any) -> Any:
    """Return what a function returned, awaited if it is an async one."""
    return asyncio.run(asyncio.wait_for(value, None)) if isinstance(value, Awaitable) else value


def fill_command(command: Sequence[str], spec: Spec, **values: object) -> list[str]:
    """Replace each `{name}` within its own argument, once, so that no text ever reaches a shell or splits."""
    known = {"spec": spec.folder, "python": sys.executable, **values}
    return [re.sub(r"\{(\w+)\}", lambda found: str(known.get(found[1], found[0])), part) for part in command]


def source_of(spec: Spec, name: str) -> bytes:
    """Return the script or the module that a name stands for, if it lies beside the spec."""
    module = name.partition(":")[0] if ":" in name else name.rpartition(".")[0]
    file = name.removeprefix("{spec}/") if name.startswith("{spec}/") else f"{module.replace('.', '/')}.py"
    try:
        return spec.path(file).read_bytes() if spec.path(file).is_file() else b""
    except (OSError, ValueError, RuntimeError):  # any argument of a command comes here
        return b""


def run_command(command: Sequence[str], given: bytes, seconds: float, **options: Any) -> tuple[int, str, str]:
    """Return a command's status, and the ends of its output and its errors. Raise TimeoutExpired if it is too slow.

    Its streams are files, which a child that it leaves behind cannot hold open against us.
    """
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        stdin.write(given)
        stdin.seek(0)
        with tethered(command, stdin=stdin, stdout=out, stderr=errors, **options) as (child, _):
            return child.wait(seconds), end_of(out), end_of(errors)


@contextmanager
def tethered(command: Sequence[str], **options: Any) -> Iterator[tuple["subprocess.Popen[bytes]", Callable[[], None]]]:
    """Start a process that cannot outlive its caller, and yield it with a function that kills its whole group."""
    with ExitStack() as stack:
        if sys.platform != "win32":  # which has no groups
            guard = stack.enter_context(subprocess.Popen(_GUARD, stdin=subprocess.PIPE, env={}, process_group=0))
            options["process_group"] = guard.pid
        try:
            child = subprocess.Popen(command, **options)
        except OSError as error:
            raise CannotRun(f"cannot run {command[0]}: {error.strerror}") from error
        kill = partial(kill_group, child, options.get("process_group", 0))
        try:
            yield child, kill
        finally:
            kill()
            for pipe in filter(None, (child.stdin, child.stdout)):
                with suppress(OSError):  # with something unsent, and nobody to read it
                    pipe.close()


def kill_group(child: "subprocess.Popen[bytes]", group: int) -> None:
    """Kill a process, with all that it started."""
    with suppress(ProcessLookupError, PermissionError):
        child.kill()
        if sys.platform != "win32":
            os.killpg(group, signal.SIGKILL)
    child.wait()


def end_of(output: IO[bytes]) -> str:
    output.seek(max(output.seek(0, os.SEEK_END) - OUTPUT_KEPT, 0))
    return output.read().decode(errors="replace")


@dataclass
class Grade:
    reason: str
    correct: bool


def score_answer(spec: Spec, task: Task, answer: str, folder: Path, home: str | Path = "") -> float:
    """Return a score from 0 to 1. `folder` is where the agent worked, and `home` is the store that pays for a judge."""
    oracle = spec.oracle
    if oracle.command:
        return _by_command(spec, task, answer, folder)
    if oracle.callable:
        return _by_function(spec, task, answer, folder)
    if not (answer := _THINKING.sub("", answer).strip()):
        return 0.0
    if oracle.judge:
        return _by_judge(oracle, task, answer, home)
    if not task.answers:
        raise ClewError("the task has no answer to match; give it one, or choose another oracle")
    return float(matches(answer, task, whole=oracle.match == "exact"))


def wrong_answers(task: Task) -> list[str]:
    wrong = task.hidden.get("wrong", [])
    return [str(one) for one in (wrong if isinstance(wrong, list | tuple) else [wrong]) if one is not None]


def matches(answer: str, task: Task, *, whole: bool) -> bool:
    """Return whether an answer is, or holds, a right one. A wrong one fails it, unless it is part of a right one."""
    said, rights = f" {plain_words(answer)} ", [_phrase(right) for right in task.answers if right.strip()]
    if whole:
        return _phrase(answer) in rights
    for wrong in map(_phrase, filter(str.strip, wrong_answers(task))):
        if _count(wrong, said) > max((_count(wrong, right) * _count(right, said) for right in rights), default=0):
            return False
    return any(right in said for right in rights)


def plain_words(text: str) -> str:
    """Return a text's words without case, accents or punctuation. A text of symbols alone is taken as it is."""
    folded = unicodedata.normalize("NFKD", text).casefold()
    bare = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", folded)).replace("\u2212", "-")
    return " ".join(_WORD.findall(_SPELLING.sub(r"\1", bare)) or folded.split())


def _phrase(text: str) -> str:
    first, _, rest = (words := plain_words(text)).partition(" ")
    return f" {rest if first in ('a', 'an', 'the') and len(rest) > 1 else words} "  # "A, C" is a choice of two


def _count(phrase: str, text: str) -> int:
    return len(re.findall(f"(?={re.escape(phrase)})", text))


def _by_command(spec: Spec, task: Task, answer: str, folder: Path) -> float:
    command = fill_command(spec.oracle.command, spec, id=task.id, answer=answer.replace("\0", ""), folder=folder)
    given = msgspec.json.encode({"task": task, "answer": answer})
    try:
        status, *outputs = run_command(command, given, spec.oracle.seconds, cwd=folder)
    except subprocess.TimeoutExpired:
        raise _too_slow(spec.oracle) from None
    said, complaint = (text.strip().rpartition("\n")[2].strip() for text in outputs)
    if spec.oracle.by_status and status in (0, 1):
        return float(status == 0)
    if not (status or said) or (status == 1 and not complaint):
        fix = "have it print one and exit with 0, or set oracle.by_status = true"
        raise ClewError(f"the oracle exited with {status} and gave no score; {fix}")
    if status:
        raise ClewError(f"the oracle exited with {status}: {clip(complaint or said, 200) or 'it said nothing'}")
    return _as_score(said, "the oracle's last line")


def _by_function(spec: Spec, task: Task, answer: str, folder: Path) -> float:
    name = spec.oracle.callable
    function = load_function(name, spec)
    wanted = {"folder": folder} if "folder" in inspect.signature(function).parameters else {}
    outcome = Future[Any]()

    def call() -> None:
        try:
            outcome.set_result(awaited(function(task, answer, **wanted)))
        except BaseException as error:
            outcome.set_exception(error)

    with chdir(folder):
        threading.Thread(target=call, daemon=True).start()  # one that hangs cannot be ended, but ends with its process
        if not wait([outcome], spec.oracle.seconds).done:
            raise _too_slow(spec.oracle)
    if error := outcome.exception():
        raise ClewError(f"{name} raised {type(error).__name__}: {error}") from error
    return _as_score(outcome.result(), f"what {name} returned")


def _by_judge(oracle: Oracle, task: Task, answer: str, home: str | Path) -> float:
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
    return text if len(text) <= 2 * QUOTED else f"{text[:QUOTED]}\n…\n{text[-QUOTED:]}"


def _as_score(value: Any, what: str) -> float:
    with suppress(TypeError, ValueError):
        if 0 <= (score := float(_SCORES.get(str(value).lower(), value))) <= 1:
            return score
    raise ClewError(f"{what} is no score; give a number from 0 to 1, or true or false")


def _too_slow(oracle: Oracle) -> ClewError:
    return ClewError(f"the oracle took over {oracle.seconds:g} s; fix it, or raise oracle.seconds")
