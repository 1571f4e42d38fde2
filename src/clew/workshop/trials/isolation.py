"""Run a candidate's Python in a process of its own, with limits on time and memory and without the user's keys.

This guards against mistakes. It is not a security sandbox: the code has the user's files and the network.
Requests to that process are pickled. Its replies are lines of JSON, which can run nothing here.
"""

import linecache
import math
import os
import pickle
import random
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from types import ModuleType
from typing import IO, Any, TextIO

import msgspec
from msgspec import Struct

from clew.errors import CandidateFailed, CannotRun, ClewError, described
from clew.ledger.observation import Observation
from clew.store.secrets.masking import mask
from clew.window.policy import Choice, Policy, Scene, load_policy, remembers
from clew.words import clip, encodable, squeeze
from clew.workshop.spec.oracles import end_of, tethered
from clew.workshop.spec.schema import Candidates

PASSED_ON = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "PYTHONPATH", "PYTHONHASHSEED", "SYSTEMROOT")
START_SECONDS = 60  # for Python itself on a busy machine; the candidate's time begins after it
REPLY_LIMIT = 16 * 2**20  # bytes
FILE_LIMIT = 64 * 2**20  # bytes of any file that it writes, its own output included
MOST_CHOICES = 5000  # that are read from a policy; the largest ledger has room for fewer
PROBLEM_LENGTH = 300
CODE = "policy.py"


class _Reply(Struct, omit_defaults=True):
    """Observations are equal only to themselves, so both sides number them alike and speak of the numbers."""

    problem: str = ""
    rarity_of: str | None = None  # a question, after which the reply goes on
    traits: tuple[bool, bool] = (True, False)  # `remembers` and `by_meaning_alone`
    made: list[tuple[Observation, int | None]] = []  # by the policy itself, each with the number of its action
    choices: list[tuple[int, float, str]] = []


@contextmanager
def confined(code: str, limits: Candidates, log: TextIO | None = None) -> Iterator[Policy]:
    """Yield the policy that the code defines. What it prints goes to `log`, by default standard error.

    If it ever failed, CandidateFailed is raised on leaving, whoever caught it meanwhile.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, tempfile.TemporaryFile() as output:
        own = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), home) | {"OPENBLAS_NUM_THREADS": "1"}
        env = {name: os.environ[name] for name in PASSED_ON if name in os.environ} | own
        command, pipe = [sys.executable, "-P", "-u", "-m", __name__], subprocess.PIPE
        try:
            with tethered(command, stdin=pipe, stdout=pipe, stderr=output, cwd=home, env=env) as (child, kill):
                policy = _ConfinedPolicy(child, kill, code, limits)
                try:
                    yield policy
                finally:
                    if policy.problem:
                        raise CandidateFailed(policy.problem)
        finally:
            (log or sys.stderr).write(mask(end_of(output)))


class _ConfinedPolicy:
    def __init__(self, child: Any, kill: Callable[[], None], code: str, limits: Candidates) -> None:
        self.problem = ""
        self._child, self._kill, self._seconds = child, kill, limits.seconds
        self._lock = threading.Lock()  # a proxy may compose for several runs at once
        try:
            self._ask(limits.megabytes, START_SECONDS, "start")
        except CandidateFailed as error:
            raise CannotRun(f"cannot start a process for a candidate's code: {error}") from None
        self.remembers, self.by_meaning_alone = self._ask(code, limits.seconds, "load").traits

    def rank(self, scene: Scene) -> list[Choice]:
        nearest = [(one, float(score)) for one, score in scene.nearest]
        offered = [*scene.observations, *(one for one, _ in nearest)]
        known = list(dict.fromkeys([*offered, *(one.action for one in offered if one.action)]))
        rarities = {term: scene.rarity(term) for one in scene.observations for term in one.terms}  # it asks for others
        plain = {"observations": list(scene.observations), "use": dict(scene.use), "nearest": nearest, "rarity": None}
        with self._lock:
            reply = self._ask((vars(scene) | plain, known, rarities), self._seconds, "rank", scene.rarity)
        for one, action in reply.made:
            known.append(replace(one, action=None if action is None else known[action]))
        return [Choice(known[number], score, why) for number, score, why in reply.choices]

    def _ask(self, request: object, seconds: float, doing: str, rarity: Callable[[str], float] = len) -> _Reply:
        """Send a request and return the reply. Killing the process at the deadline ends any wait on its pipes."""
        timer = threading.Timer(seconds, self._fail, [f"it took over {seconds:g} s to {doing}"])
        timer.daemon = True
        timer.start()
        try:
            while not self.problem:
                self._child.stdin.write(pickle.dumps(request))
                self._child.stdin.flush()
                if not (line := self._child.stdout.readline(REPLY_LIMIT)):
                    raise BrokenPipeError
                if (reply := msgspec.json.decode(line, type=_Reply)).problem:
                    self._fail(reply.problem)
                elif reply.rarity_of is None:
                    return reply
                else:
                    request = rarity(reply.rarity_of)
        except msgspec.DecodeError as error:
            self._fail(f"its answer is malformed, or over {REPLY_LIMIT // 2**20} MiB: {error}")
        except OSError:
            self._fail(f"its process ended with {self._child.wait()}")
        finally:
            timer.cancel()
        raise CandidateFailed(self.problem)

    def _fail(self, problem: str) -> None:
        self.problem = self.problem or clip(squeeze(mask(problem)), PROBLEM_LENGTH) or "it failed"
        self._kill()


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Load the code and rank each scene that comes. This runs in the candidate's process."""

    def answer(reply: _Reply) -> Any:
        replies.write(msgspec.json.encode(reply) + b"\n")
        replies.flush()
        return pickle.load(requests)

    megabytes = pickle.load(requests)
    code = answer(_Reply())
    try:
        _limit(megabytes)
        policy = _load(code)
        reply = _Reply(traits=(bool(remembers(policy)), bool(getattr(policy, "by_meaning_alone", False))))
        while True:
            reply = _rank(policy, answer, *answer(reply))
            _limit(megabytes)
    except MemoryError:
        problem = f"it needed more than {megabytes:,} MB of memory"
    except BaseException as error:
        traceback.print_exc()
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == CODE]
        problem = encodable(described(error) + (f" ({CODE}, line {lines[-1]})" if lines else ""))
    answer(_Reply(problem))


def _limit(megabytes: int) -> None:
    """Limit this process. macOS holds none to a limit on memory, so there an excess is noticed afterwards."""
    if sys.platform != "win32":
        import resource

        sizes = {resource.RLIMIT_AS: megabytes * 2**20, resource.RLIMIT_FSIZE: FILE_LIMIT, resource.RLIMIT_CORE: 0}
        for kind, size in sizes.items():
            with suppress(ValueError, OSError):  # a lower limit is in force, or the system has none of this kind
                resource.setrlimit(kind, (size, size))
        if sys.platform == "darwin" and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > megabytes * 2**20:
            raise MemoryError


def _load(code: str) -> Policy:
    module = sys.modules["policy"] = ModuleType("policy")
    linecache.cache[CODE] = len(code), None, code.splitlines(keepends=True), CODE
    random.seed(os.environ.get("PYTHONHASHSEED"))
    exec(compile(code, CODE, "exec"), vars(module))
    if not callable(getattr(getattr(module, "policy", None), "rank", None)):
        raise ClewError(f"{CODE} must define `policy`, an object with a method rank(scene)")
    return load_policy(module.policy)


def _rank(
    policy: Policy,
    ask: Callable[[_Reply], float],
    scene: dict[str, Any],
    known: list[Observation],
    rarities: dict[str, float],
) -> _Reply:
    reply, numbers = _Reply(), {one: number for number, one in enumerate(known)}

    def rarity(term: str) -> float:
        if term not in rarities:
            rarities[term] = ask(_Reply(rarity_of=term))
        return rarities[term]

    def number(one: Observation) -> int:
        if one not in numbers:
            reply.made.append((replace(one, action=None), number(one.action) if one.action else None))
            numbers[one] = len(numbers)
        return numbers[one]

    scene["rarity"] = rarity
    for choice in islice(policy.rank(Scene(**scene)), MOST_CHOICES):
        if not isinstance(choice, Choice):
            raise ClewError(f"rank must give Choice objects, not {type(choice).__name__}")
        if not math.isfinite(choice.score):
            raise ClewError(f"a Choice's score must be finite, not {choice.score}")
        reply.choices.append((number(choice.observation), float(choice.score), str(choice.why)))
    return reply


if __name__ == "__main__":
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # so that the code's own `input` and `print` stay out of the pipes
    os.dup2(2, 1)
    _serve(*pipes)
