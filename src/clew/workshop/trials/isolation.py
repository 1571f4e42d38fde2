"""Run a candidate's code in a process of its own, with limits."""

import linecache
import math
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from types import ModuleType
from typing import IO, Any, NoReturn, TextIO, TypeVar, cast

import msgspec
from msgspec import Struct, json

from clew.errors import CandidateFailed, CannotRun, ClewError, described
from clew.ledger.observation import Kind, Observation
from clew.library.harness import WindowSettings
from clew.store.secrets.masking import mask
from clew.window.policy import Choice, Policy, Scene, load_policy, remembers
from clew.words import clip, encodable, squeeze
from clew.workshop.spec.schema import Candidates

# It leads the group and waits for the end of a pipe, which comes even if the caller is killed.
_GUARD = ["/bin/sh", "-c", "read _; kill -s KILL 0"]


@contextmanager
def tethered(command: Sequence[str], **options: Any) -> Iterator[tuple["subprocess.Popen[bytes]", Callable[[], None]]]:
    """A process that does not outlive its caller, and a function that kills its whole group. Windows has no group."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            guard = stack.enter_context(subprocess.Popen(_GUARD, stdin=subprocess.PIPE, env={}, process_group=0))
            options["process_group"] = guard.pid
        child = subprocess.Popen(command, **options)

        def kill() -> None:
            with suppress(ProcessLookupError, PermissionError):
                child.kill()
                if sys.platform != "win32":
                    os.killpg(guard.pid, signal.SIGKILL)

        try:
            yield child, kill
        finally:
            kill()
            child.wait()
            for pipe in filter(None, (child.stdin, child.stdout)):
                with suppress(OSError):  # with something unsent, and nobody to read it
                    pipe.close()


def kill_group(leader: "subprocess.Popen[bytes]") -> None:
    """For a process that was started in a group of its own."""
    with suppress(ProcessLookupError, PermissionError):
        leader.kill() if sys.platform == "win32" else os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()


def tail(output: IO[bytes], size: int) -> str:
    output.seek(max(output.seek(0, os.SEEK_END) - size, 0))
    return output.read().decode(errors="replace")


class Item(Struct, array_like=True):
    """An observation. Its action is another's number."""

    kind: Kind
    text: str
    ref: str
    position: int
    names: frozenset[str]
    terms: frozenset[str]
    weight: float
    action: int | None
    line: int
    cites: tuple[str, ...]


class Load(Struct):
    code: str
    megabytes: int


class Rank(Struct):
    """A Scene. `rarities` has the terms that most policies want; any other is asked for."""

    items: list[Item]
    task: str
    recent: str
    observations: list[int]
    position: int
    room: int
    use: dict[str, float]
    rarities: dict[str, float]
    nearest: list[tuple[int, float]]
    settings: WindowSettings


class Ready(Struct, tag=True):
    remembers: bool = True
    by_meaning_alone: bool = False


class Rarity(Struct, tag=True):
    term: str


class Ranking(Struct, tag=True):
    items: list[Item]  # those that the policy made itself
    choices: list[tuple[int, float, str]]


class Fault(Struct, tag=True):
    problem: str


Reply = Ready | Rarity | Ranking | Fault


class Numbering:
    """Observations are equal only to themselves, so both sides number them alike and speak of the numbers."""

    def __init__(self) -> None:
        self.observations: list[Observation] = []
        self.unsent: list[Item] = []
        self._numbers: dict[Observation, int] = {}

    def number(self, one: Observation) -> int:
        if one not in self._numbers:
            action = self.number(one.action) if one.action else None
            start = one.kind, one.text, one.ref, one.position, one.names, one.terms
            self.unsent.append(Item(*start, one.weight, action, one.line, one.cites))
            self._add(one)
        return self._numbers[one]

    def receive(self, items: Iterable[Item]) -> None:
        for item in items:
            action = None if item.action is None else self.observations[item.action]
            start = item.kind, item.text, item.ref, item.position, item.names, item.terms
            self._add(Observation(*start, item.weight, action, item.line, item.cites))

    def _add(self, one: Observation) -> None:
        self._numbers[one] = len(self.observations)
        self.observations.append(one)


def send(pipe: IO[bytes], message: object) -> None:
    pipe.write(msgspec.json.encode(message) + b"\n")
    pipe.flush()


# Running a candidate's Python in a process of its own, with limits on time and memory and without the user's keys.
#
# This guards against mistakes. It is not a security sandbox: the code has the user's files and the network.

PASSED_ON = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "PYTHONPATH", "PYTHONHASHSEED", "SYSTEMROOT")
START_SECONDS = 60  # for Python itself on a busy machine; the candidate's time begins after it
REPLY_LIMIT = 16 * 2**20  # bytes
OUTPUT_KEPT = 20_000  # bytes, from the end of what the code printed
PROBLEM_LENGTH = 300
T = TypeVar("T")


@contextmanager
def confined(code: str, limits: Candidates, log: TextIO | None = None) -> Iterator[Policy]:
    """The policy that the code defines. What it prints goes to `log`, by default standard error.

    If it ever failed, CandidateFailed is raised on leaving, whoever caught it meanwhile.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, tempfile.TemporaryFile() as output:
        own = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), home) | {"OPENBLAS_NUM_THREADS": "1"}
        env = {name: os.environ[name] for name in PASSED_ON if name in os.environ} | own
        command, pipe = [sys.executable, "-P", "-u", "-m", "clew.workshop.trials.isolation"], subprocess.PIPE
        try:
            with tethered(command, stdin=pipe, stdout=pipe, stderr=output, cwd=home, env=env) as (child, kill):
                policy = _Confined(child, kill, code, limits)
                try:
                    yield policy
                except Exception:
                    if not policy.problem:
                        raise
                if policy.problem:
                    raise CandidateFailed(policy.problem)
        finally:
            (log or sys.stderr).write(mask(tail(output, OUTPUT_KEPT)))


class _Confined:
    def __init__(
        self, child: "subprocess.Popen[bytes]", kill: Callable[[], None], code: str, limits: Candidates
    ) -> None:
        self.problem = ""
        self._child, self._kill, self._seconds = child, kill, limits.seconds
        self._requests, self._replies = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
        self._lock = threading.Lock()  # a proxy may compose for several runs at once
        try:
            with self._within(START_SECONDS, "start"):
                self._receive(Ready)
        except CandidateFailed as error:
            raise CannotRun(f"cannot start a process for a candidate's code: {error}") from None
        with self._within(limits.seconds, "load"):
            send(self._requests, Load(code, limits.megabytes))
            ready = self._receive(Ready)
        self.remembers, self.by_meaning_alone = ready.remembers, ready.by_meaning_alone

    def rank(self, scene: Scene) -> list[Choice]:
        numbering = Numbering()
        request = _request(scene, numbering)
        with self._lock, self._within(self._seconds, "rank"):
            send(self._requests, request)
            ranking = self._receive(Ranking, scene.rarity)
            numbering.receive(ranking.items)
            return [Choice(numbering.observations[number], score, why) for number, score, why in ranking.choices]

    def _receive(self, kind: type[T], rarity: Callable[[str], float] | None = None) -> T:
        while line := self._replies.readline(REPLY_LIMIT):
            if len(line) == REPLY_LIMIT:
                self._fail(f"its answer is over {REPLY_LIMIT // 2**20} MiB")
            reply = msgspec.json.decode(line, type=Reply)
            if isinstance(reply, kind):
                return reply
            if not (rarity and isinstance(reply, Rarity)):
                self._fail(reply.problem if isinstance(reply, Fault) else "it answered out of turn")
            send(self._requests, rarity(reply.term))
        raise BrokenPipeError

    @contextmanager
    def _within(self, seconds: float, doing: str) -> Iterator[None]:
        """Killing it at the deadline also ends any wait on its pipes."""
        if self.problem:
            raise CandidateFailed(self.problem)
        timer = threading.Timer(seconds, self._end, [f"it took over {seconds:g} s to {doing}"])
        timer.daemon = True
        timer.start()
        try:
            yield
        except (msgspec.DecodeError, IndexError) as error:
            self._fail(f"its answer is malformed: {error}")
        except OSError:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(seconds)
            self._fail(f"its process ended with {self._child.returncode}")
        finally:
            timer.cancel()

    def _end(self, problem: str) -> None:
        self.problem = self.problem or clip(squeeze(mask(problem)), PROBLEM_LENGTH) or "it failed"
        self._kill()

    def _fail(self, problem: str) -> NoReturn:
        self._end(problem)
        raise CandidateFailed(self.problem) from None


def _request(scene: Scene, numbering: Numbering) -> Rank:
    offered = [numbering.number(one) for one in scene.observations]
    nearest = [(numbering.number(one), float(score)) for one, score in scene.nearest]
    rarities = {term: scene.rarity(term) for one in scene.observations for term in one.terms}
    start = scene.task, scene.recent, offered, scene.position, scene.room
    return Rank(numbering.unsent, *start, dict(scene.use), rarities, nearest, scene.settings)


FILE = "policy.py"
MOST_CHOICES = 5000  # that are read from a policy; the largest ledger has room for fewer
FILE_LIMIT = 64 * 2**20  # bytes of any file, its own output included


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    send(replies, Ready())
    given = json.decode(requests.readline(), type=Load)
    too_large = Fault(f"it needed more than {given.megabytes:,} MB of memory")
    _limit(given.megabytes)
    try:
        policy = _load(given.code)
        send(replies, Ready(bool(remembers(policy)), bool(getattr(policy, "by_meaning_alone", False))))
        for line in requests:
            ranking = _rank(policy, json.decode(line, type=Rank), requests, replies)
            send(replies, too_large if _peak_on_macos() > given.megabytes else ranking)
        return
    except MemoryError:
        fault = too_large
    except BaseException as error:
        traceback.print_exc()
        fault = Fault(_problem(error))
    send(replies, fault)


def _limit(megabytes: int) -> None:
    if sys.platform != "win32":
        import resource

        sizes = {resource.RLIMIT_AS: megabytes * 2**20, resource.RLIMIT_FSIZE: FILE_LIMIT, resource.RLIMIT_CORE: 0}
        for kind, size in sizes.items():
            with suppress(ValueError, OSError):  # a lower limit is in force, or the system has none of this kind
                resource.setrlimit(kind, (size, size))


def _peak_on_macos() -> float:
    """In megabytes. macOS holds no process to a limit, so there it can only be noticed afterwards."""
    peak = 0.0
    if sys.platform == "darwin":
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return peak


def _load(code: str) -> Policy:
    module = sys.modules["policy"] = ModuleType("policy")
    linecache.cache[FILE] = len(code), None, code.splitlines(keepends=True), FILE
    random.seed(os.environ.get("PYTHONHASHSEED"))
    exec(compile(code, FILE, "exec"), vars(module))
    if not callable(getattr(getattr(module, "policy", None), "rank", None)):
        raise ClewError(f"{FILE} must define `policy`, an object with a method rank(scene)")
    return load_policy(module.policy)


def _rank(policy: Policy, given: Rank, requests: IO[bytes], replies: IO[bytes]) -> Ranking:
    def rarity(term: str) -> float:
        if term not in given.rarities:
            send(replies, Rarity(term))
            given.rarities[term] = json.decode(requests.readline(), type=float)
        return given.rarities[term]

    numbering = Numbering()
    numbering.receive(given.items)
    offered = [numbering.observations[number] for number in given.observations]
    nearest = [(numbering.observations[number], score) for number, score in given.nearest]
    scene = Scene(
        given.task, given.recent, offered, given.position, given.room, given.use, rarity, nearest, given.settings
    )
    choices = []
    for choice in islice(policy.rank(scene), MOST_CHOICES):
        if not isinstance(choice, Choice):
            raise ClewError(f"rank must give Choice objects, not {type(choice).__name__}")
        if not math.isfinite(choice.score):
            raise ClewError(f"a Choice's score must be finite, not {choice.score}")
        choices.append((numbering.number(choice.observation), float(choice.score), str(choice.why)))
    return Ranking(numbering.unsent, choices)


def _problem(error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == FILE]
    return encodable(described(error) + (f" ({FILE}, line {lines[-1]})" if lines else ""))


if __name__ == "__main__":
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # so that the code's own `input` and `print` stay out of the pipes
    os.dup2(2, 1)
    serve(*pipes)
